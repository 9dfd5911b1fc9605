// The sizes that the kernels are built around, measured on an H100. No result depends on them.
#pragma once

#include <cstdint>

namespace logitd::cuda {

inline constexpr int kThreads = 512;
inline constexpr int kWarps = kThreads / 32;
// With two, one block streams its row while the other finishes.
inline constexpr int kBlocksPerMultiprocessor = 2;
// 16-byte loads that a thread issues before it waits for the first.
inline constexpr int kLoadsInFlight = 4;

// A team is a cluster of blocks that share the reading of one row.
inline constexpr int kMaxTeam = 8;
inline constexpr int kMinBytesPerBlock = 16 << 10;

// Shared memory, about 80 KB in all.
inline constexpr int kMaxSummaries = 6144;
inline constexpr int kListCapacity = 4096;
inline constexpr int kShortlistCapacity = 128;
inline constexpr int kBins = 2048;
inline constexpr int kNoiseCells = 4096;
inline constexpr int kSortCapacity = 2048;

// Top-p redraws after which finding its exact cut is the cheaper way.
inline constexpr int kMaxRedraws = 16;

// Scratch for edits is reused from launch to launch, to stay under a tenth of the logits. It may
// pass that only as far as it takes to keep the GPU full.
inline constexpr int64_t kInputPerScratch = 10;
inline constexpr int64_t kSlotsThatFillGpu = 264;
inline constexpr int64_t kAmpleScratch = int64_t{256} << 20;

// Tokens whose bitmaps the edit kernel holds at once; enough for most vocabularies.
inline constexpr int kEditTileWords = 10 * kThreads;

}  // namespace logitd::cuda
