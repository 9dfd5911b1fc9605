// The sizes that the kernels are built around, measured on an H100. No result depends on them.
#pragma once

#include <cstdint>

namespace logitd::cuda {

inline constexpr int kThreadBits = 9;
inline constexpr int kThreads = 1 << kThreadBits;
inline constexpr int kWarps = kThreads / 32;
// With two, one block streams its row while the other finishes.
inline constexpr int kBlocksPerMultiprocessor = 2;
// Loads into registers that a thread issues before it waits for the first.
inline constexpr int kLoadsInFlight = 4;

// A team is a cluster of blocks that share the reading of one row.
inline constexpr int kMaxTeam = 16;
inline constexpr int kMaxBytesWithoutTeam = 24 << 10;
// The least that makes a block worth its common work: if it has a multiprocessor to itself, if a
// few must double up, and if all do. The last holds only below kFewBlocks for each multiprocessor.
inline constexpr int kMinBytesPerBlock = 6 << 10;
inline constexpr int kMinBytesPerCrowdedBlock = 48 << 10;
inline constexpr int kMinBytesPerSharingBlock = 140 << 10;
inline constexpr int kFewBlocks = 3;
// Not every GPU can run a larger team.
inline constexpr int kPortableTeam = 8;
inline constexpr int kInboxBytesPerMember = 32 * 16;

// A kernel's own reasons to split rows that are wider than these.
struct Splitting {
  int64_t bytes_for_largest_team = 512 << 10;  // If there are few.
  int64_t bytes_for_pair = INT64_MAX;          // However many there are.
};
// The largest team's mail is slower, which matters less to a kernel that sends little.
inline constexpr Splitting kQuietSplitting{.bytes_for_largest_team = 256 << 10};
// An unsorted TopK reads much of a row again, and finds a shorter slice still in L2.
inline constexpr Splitting kUnsortedSplitting{256 << 10, 192 << 10};

// Shared memory. With a portable team's inboxes, a larger workspace and notes would not fit the
// smallest GPUs, and would halve an H100's L1 cache.
inline constexpr int kMaxWorkspaceBytes = (89 << 10) + 512;
inline constexpr int kSummariesPerThread = 16;
inline constexpr int kListCapacity = 4096;
inline constexpr int kShortlistCapacity = 128;
inline constexpr int kBins = 2048;
inline constexpr int kSortCapacity = 2048;
inline constexpr int kMaxKeysInBin = 128;

// A top-k is first bounded in these bins, each round within one bin of the last.
inline constexpr int kCoarseBins = 128;
inline constexpr int kMaxCoarseRounds = 3;
inline constexpr float kWidestCoarseSpan = 4096;

// A draw tries every token of so few threads' chunks rather than rule them out by their noise.
inline constexpr int kFewContenders = 96;

// A larger top-k without top-p is bounded in the fine bins, and not listed.
inline constexpr int kMaxListedTopK = 100;

// TopK, top-p, such a top-k and logprobs count every token in these bins.
inline constexpr int kFineBins = 8192;
// Where their range starts. TopK's scores may have any scale. Logits stay within a few hundred, and
// any below their limit weigh as 0 does, unless the row's highest lies between -4 and 4.
inline constexpr int kLeastPowerOfScores = -16;
inline constexpr int kLeastPowerOfLogits = -23;
// TopK compares so many tokens around its k-th with one another, rather than count them again.
inline constexpr int kMaxCloseCalls = 512;

// Cycles that the second block on a multiprocessor waits, for each 256 bytes of its slice, when
// more blocks will follow. Out of step, one block reads while the other finishes.
inline constexpr int kStaggerCycles = 20;
inline constexpr int kMaxBlocksInStep = 160;  // On any GPU.

// Redraws after which finding the exact cut is the cheaper way.
inline constexpr int kMaxRedraws = 16;

// Scratch for edits is reused from launch to launch, to stay under a tenth of the logits. A batch
// that is not large may pass that, as far as it takes to keep the GPU full.
inline constexpr int64_t kInputPerScratch = 10;
inline constexpr int64_t kLargeBatchBytes = int64_t{128} << 20;
inline constexpr int64_t kSlotsThatFillGpu = 264;
inline constexpr int64_t kAmpleScratch = int64_t{256} << 20;

// The edit kernel's bitmaps hold 128 tokens a quad, and so 131,072 a block.
inline constexpr int kEditQuadsPerThread = 2;
// It fetches edited logits ahead unless they are so many as to swamp the memory system.
inline constexpr int kMaxPrefetchedEdits = 2048;

}  // namespace logitd::cuda
