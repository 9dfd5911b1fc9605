// What the host hands to each kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/arrays.h"

namespace logitd::cuda {

struct alignas(8) Entry {
  int32_t token;
  float score;
};

struct alignas(16) EditHeader {
  int32_t entries;
  bool has_mask;  // If not, the row is as its logits and bitmask say.
  bool valid;
};

// Where the edit kernel leaves its work. Each slot has an EditHeader, a mask of the tokens that are
// allowed and unedited, then room for an Entry for each edited token.
struct EditScratch {
  char* data = nullptr;  // Null if the call has no edits.
  int64_t slot_bytes = 0;
  int32_t mask_words = 0;
};

// A row's scalar parameters. They all travel as integers, so that each warp can fetch one.
enum Field {
  kTemperature,
  kTopP,
  kMinP,
  kTopK,
  kOrder,
  kRepetitionPenalty,
  kFrequencyPenalty,
  kPresencePenalty,
  kSeed,
  kOffset,
  kStream,
  kDraws,
  kLogprobs,
  kLogprobMode,
  kEntropy,
  kKeptCap,
  kFields,
};

// A run of a call's slots: its rows or, in Verify, the positions of its chains.
struct Batch {
  LogitdMatrix logits;
  int32_t vocabulary = 0;
  int32_t positions = 0;  // Slots a chain; 0 outside Verify.
  int64_t first_slot = 0;
  int64_t slots = 0;
  EditScratch edits;
  LogitdBitmask bitmask;
  LogitdLists drafts;

  [[nodiscard]] int64_t RowBytes() const {
    return int64_t{vocabulary} * rules::ElementBytes(logits.dtype);
  }
};

struct Fields {
  bool has_arrays = false;    // If not, the host has seen every value, and checked it.
  LogitdInteger of[kFields];  // NOLINT(modernize-avoid-c-arrays): device code indexes it.
};

struct ChainJob {
  Batch batch;
  LogitdDetails details;
  LogitdIntsOut tokens;
  const int32_t* slot_statuses = nullptr;
  int32_t* accepted = nullptr;
  int32_t* statuses = nullptr;
};

// A row's lists; the first three are pairs.
enum List { kAllowed = 0, kBanned = 2, kBias = 4, kPrompt = 6, kOutput, kDrafts, kLists };

struct EditJob {
  Batch batch;
  // NOLINTBEGIN(modernize-avoid-c-arrays): device code indexes them.
  LogitdLists lists[kLists];
  LogitdReal penalties[3];  // In the order of rules::Penalties.
  // NOLINTEND(modernize-avoid-c-arrays)
  LogitdBitmask prompt_mask;
};

// A status of the sample kernel alone: the row is fine, and its draft lost the test against q.
inline constexpr int32_t kDraftRejected = -1;

struct SampleJob {
  Batch batch;
  Fields fields;
  int64_t draws = 1;
  int64_t failed_token = -1;
  LogitdIntsOut tokens;
  int32_t* statuses = nullptr;  // By slot.
  LogitdDetails details;
  LogitdMatrix draft_probs;
};

struct FilterJob {
  Batch batch;
  Fields fields;
  bool processed = false;
  void* output = nullptr;
  int64_t output_stride = 0;
  int32_t* statuses = nullptr;
};

cudaError_t LaunchEdits(const EditJob& job, cudaStream_t stream);
// For one draw a row, with no details and no draft probabilities.
cudaError_t LaunchPlainSample(const SampleJob& job, cudaStream_t stream);
// Likewise, where no row has edits or a filter but greedy, and only its temperature and seeding may
// be its own.
cudaError_t LaunchUntruncatedSample(const SampleJob& job, cudaStream_t stream);
cudaError_t LaunchFullSample(const SampleJob& job, cudaStream_t stream);
cudaError_t LaunchFilter(const FilterJob& job, cudaStream_t stream);
// Where every row keeps all that its mask allows, unchanged.
cudaError_t LaunchMask(const FilterJob& job, cudaStream_t stream);
// For a k of up to kListCapacity or, if sorted, kSortCapacity.
cudaError_t LaunchShortTopK(const LogitdTopKCall& call, cudaStream_t stream);
cudaError_t LaunchLongTopK(const LogitdTopKCall& call, cudaStream_t stream);
// Turns the outcome of each position into that of its chain.
cudaError_t LaunchChains(const ChainJob& job, int64_t chains, cudaStream_t stream);

}  // namespace logitd::cuda
