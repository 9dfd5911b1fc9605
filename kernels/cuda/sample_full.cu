// Sampling with any of: several draws, optional outputs, draft probabilities.
#include <cstdint>

#include "kernels/cuda/details.cuh"
#include "kernels/cuda/draft.cuh"
#include "kernels/cuda/id_lists.cuh"
#include "kernels/cuda/padding.cuh"
#include "kernels/cuda/sample.cuh"

namespace logitd::cuda {
namespace {

// Leaves the row's draws in Shared().drawn, writes its details, and returns its status.
template <typename Format>
__device__ __forceinline__ int32_t Finish(const SampleJob& job, Slot slot, Reading reading,
                                          int32_t draws) {
  const Draft draft = DraftOf(job, slot);
  const bool tests_draft = draft.q != nullptr;
  if (tests_draft && draft.token < 0) return LOGITD_ROW_INVALID;
  if (reading.status != LOGITD_ROW_OK) return reading.status;

  const Plan& plan = Shared().plan;
  const float highest = reading.overview.highest;
  const bool is_greedy = plan.is_greedy;
  const rules::Wishes wishes = plan.Wishes();
  const bool wants_kept_set = WantsKeptSet(job.details, wishes);
  const bool wants_logprobs = WantsLogprobs(job.details, wishes, slot.owner);

  // Truncate. Only a single draw can do without top-p's cut.
  Truncation<Format, Use::kAnything> truncation(reading.overview);
  const bool needs_cut = draws > 1 || tests_draft || wants_kept_set ||
                         (wants_logprobs && wishes.mode == LOGITD_LOGPROBS_PROCESSED);
  if (needs_cut) truncation.Complete();
  truncation.ApplyTopK();

  // Draw, unless the draft or the greedy rule settles the token.
  DraftOutcome outcome{LOGITD_ROW_OK, -1};
  if (is_greedy) outcome.token = FindGreedy<Format>(highest);
  if (tests_draft) {
    outcome = TestDraft<Format>({truncation.source(), truncation.cut(), highest}, draft);
    if (outcome.status == LOGITD_ROW_INVALID) return outcome.status;
  }
  const rules::Purpose purpose = tests_draft ? rules::Purpose::kResidual : rules::Purpose::kSample;
#pragma unroll 1
  for (int32_t draw = 0; draw < draws; ++draw) {
    const int32_t token =
        outcome.token >= 0 || is_greedy ? outcome.token : truncation.DrawToken(purpose, draw);
    if (Thread() == 0) Shared().drawn[draw] = token;
  }
  __syncthreads();

  // Describe. Without the cut, only outputs that ignore it were asked for.
  const TokenSet<Format> kept{truncation.source(), truncation.cut(), highest};
  if (wants_kept_set) WriteKeptSet(job.details, slot.index, wishes.kept_cap, kept, outcome.token);
  if (wants_logprobs) WriteLogprobs(job, slot, kept, draws);
  return outcome.status;
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FullSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = OpenSlot(job.batch);
  if (slot.row < 0) return;
  const Reading reading = ReadForSampling<Format, Use::kAnything>(job, slot);

  if (Team::IsLeader()) ClearDetails(job.details, job.draws, slot.index, 1);
  const auto draws = static_cast<int32_t>(Shared().plan.fields[kDraws]);
  const int32_t status =
      ListsTokens(job.details.logprob_token_ids, slot.owner, job.batch.vocabulary)
          ? Finish<Format>(job, slot, reading, draws)
          : LOGITD_ROW_INVALID;
  if (!Team::IsLeader()) return;

  const bool has_failed = status != LOGITD_ROW_OK && status != kDraftRejected;
  ForThreads(job.draws, [&](int64_t draw) {
    const int64_t token = has_failed ? job.failed_token : draw < draws ? Shared().drawn[draw] : -1;
    rules::Put(job.tokens, slot.index * job.draws + draw, token);
  });
  if (Thread() == 0) job.statuses[slot.index] = status;
}

}  // namespace

cudaError_t LaunchFullSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<FullSampleKernel<Format>>(sizeof(Workspace)).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
