// The sizes that the kernels are built around, measured on an H100. No result depends on them.
#pragma once

#include <cstdint>

namespace logitd::cuda {

inline constexpr int kThreads = 512;
inline constexpr int kWarps = kThreads / 32;
// With two, one block streams its row while the other finishes.
inline constexpr int kBlocksPerMultiprocessor = 2;
// Loads from a list that a thread issues before it waits for the first.
inline constexpr int kLoadsInFlight = 4;

// A team is a cluster of blocks that share the reading of one row.
inline constexpr int kMaxTeam = 8;
inline constexpr int kMinBytesPerBlock = 8 << 10;
// Beyond one block a multiprocessor, the members' common work costs more than they save.
inline constexpr int kTeamBlocksPerMultiprocessor = 1;
inline constexpr int kStrandedTeams = 2;

// Shared memory, about 95 KB in all.
inline constexpr int kMaxSummaries = 4096;
inline constexpr int kListCapacity = 4096;
inline constexpr int kShortlistCapacity = 128;
inline constexpr int kBins = 2048;
inline constexpr int kSortCapacity = 2048;
inline constexpr int kMaxKeysInBin = 48;

// The tokens that a block holds of a row for TopK, and the fewest that are worth a block.
inline constexpr int kResidentTokens = 20 << 10;
inline constexpr int kMinResidentTokens = 6 << 10;

// Cycles that the second block on a multiprocessor waits, for each 256 bytes of a row, when more
// rows will follow. Out of step, one block reads while the other finishes.
inline constexpr int kStaggerCycles = 20;

// Tokens that a block would rather try one by one than rule out by their noise.
inline constexpr int kFewContenders = 1536;

// Top-p redraws after which finding its exact cut is the cheaper way.
inline constexpr int kMaxRedraws = 16;

// Scratch for edits is reused from launch to launch, to stay under a tenth of the logits. It may
// pass that only as far as it takes to keep the GPU full.
inline constexpr int64_t kInputPerScratch = 10;
inline constexpr int64_t kSlotsThatFillGpu = 264;
inline constexpr int64_t kAmpleScratch = int64_t{256} << 20;

// The edit kernel's bitmaps hold 128 tokens a quad, and so 131,072 a block.
inline constexpr int kEditQuadsPerThread = 2;
// It fetches edited logits ahead unless they are so many as to swamp the memory system.
inline constexpr int kMaxPrefetchedEdits = 2048;

}  // namespace logitd::cuda
