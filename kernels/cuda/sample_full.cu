// Sampling with any of: several draws, optional outputs, draft probabilities.
#include <cstdint>

#include "kernels/cuda/draft.cuh"
#include "kernels/cuda/id_lists.cuh"
#include "kernels/cuda/kept_set.cuh"
#include "kernels/cuda/logprobs.cuh"
#include "kernels/cuda/notes.cuh"
#include "kernels/cuda/padding.cuh"
#include "kernels/cuda/sample.cuh"

namespace logitd::cuda {
namespace {

// Does what needs no scores while the first loads are in flight. Ends with a barrier.
template <typename Format>
__device__ __forceinline__ void Prepare(const SampleJob& job, const Slot& slot, const Row& row) {
  const LogitdDetails& details = job.details;
  Notes<Format>& notes = Notes<Format>::Own();
  if (Thread() == kThreads - 32) {
    notes.draft = {};
    notes.wants_kept_set = Shared().plan.Wishes().kept_cap >= 0 && details.kept_sizes != nullptr;
    Logprobs<Format>::Prepare(rules::SpanFor(details.logprob_token_ids, slot.owner), row);
  } else if (Thread() == kThreads - 64) {
    notes.slot = slot.index;
    notes.draws = job.draws;
    notes.failed_token = job.failed_token;
    notes.tokens = job.tokens;
    notes.statuses = job.statuses;
    notes.details = details;
  }
  if (Team::IsLeader()) ClearDetails(details, job.draws, slot.index, 1);
  if (!ListsTokens(details.logprob_token_ids, slot.owner, job.batch.vocabulary) && Thread() == 0)
    Shared().plan.valid = false;
}

// Each step ends by calling the next, and so keeps nothing across that call.
template <typename Format>
__device__ __noinline__ void DescribeKeptSet() {
  WriteKeptSet<Format>();
  if (Notes<Format>::Own().wants_logprobs) Logprobs<Format>::Write();
}

struct Outcome {
  static constexpr int32_t kInTurn = -2;

  int32_t status;
  int32_t token = kInTurn;  // Of every draw, unless those are in Shared().drawn.
};

template <typename Format>
__device__ __noinline__ void Describe(Outcome outcome) {
  const Notes<Format>& notes = Notes<Format>::Own();
  const bool has_failed = outcome.status != LOGITD_ROW_OK && outcome.status != kDraftRejected;
  const int32_t draws = has_failed ? 0 : static_cast<int32_t>(Shared().plan.fields[kDraws]);
  if (outcome.token != Outcome::kInTurn)
    ForThreads(draws, [&](int32_t draw) { Shared().drawn[draw] = outcome.token; });
  __syncthreads();
  if (Team::IsLeader()) {
    ForThreads(static_cast<int32_t>(notes.draws), [&](int32_t draw) {
      rules::Put(notes.tokens, notes.slot * notes.draws + draw,
                 has_failed     ? notes.failed_token
                 : draw < draws ? Shared().drawn[draw]
                                : -1);
    });
    if (Thread() == 0) notes.statuses[notes.slot] = outcome.status;
  }
  if (has_failed) return;
  if (notes.wants_kept_set) return DescribeKeptSet<Format>();
  if (notes.wants_logprobs) Logprobs<Format>::Write();
}

template <typename Format>
using FullTruncation = Truncation<Format, Use::kAnything>;

template <typename Format>
__device__ __forceinline__ void NoteKeptSet(const FullTruncation<Format>& truncation) {
  if (Thread() != 0) return;
  Notes<Format>::Own().kept = {truncation.source(), truncation.cut(), truncation.highest()};
}

// For a row with several draws, a draft that may settle its token, or a cut still to be found.
template <typename Format>
__device__ __noinline__ Outcome DrawInTurn(FullTruncation<Format> truncation, bool needs_cut) {
  const Notes<Format>& notes = Notes<Format>::Own();
  needs_cut ? truncation.Complete() : truncation.ApplyTopK();
  NoteKeptSet(truncation);
  __syncthreads();
  int32_t status = LOGITD_ROW_OK;
  if (notes.draft.q != nullptr) {
    const DraftOutcome outcome = TestDraft<Format>(notes.kept, notes.draft);
    if (outcome.status == LOGITD_ROW_INVALID || outcome.token >= 0)
      return {outcome.status, outcome.token};
    status = outcome.status;
  }
  const rules::Purpose purpose =
      notes.draft.q != nullptr ? rules::Purpose::kResidual : rules::Purpose::kSample;
#pragma unroll 1
  for (int32_t draw = 0; draw < Shared().plan.fields[kDraws]; ++draw) {
    const int32_t token = truncation.DrawToken(purpose, draw);
    if (Thread() == 0) Shared().drawn[draw] = token;
  }
  return {status};
}

template <typename Format>
__device__ __noinline__ Outcome DrawTokens(Overview overview) {
  const Plan& plan = Shared().plan;
  const Notes<Format>& notes = Notes<Format>::Own();
  if (const int32_t status = StatusOf(plan.valid, overview.highest); status != LOGITD_ROW_OK)
    return {status};

  FullTruncation<Format> truncation(overview);
  const bool is_single = plan.fields[kDraws] == 1 && notes.draft.q == nullptr;
  // Only a single draw can do without top-p's cut.
  const bool needs_cut = !is_single || notes.wants_kept_set ||
                         (notes.wants_logprobs && plan.Wishes().mode == LOGITD_LOGPROBS_PROCESSED);
  const bool is_ready = needs_cut ? truncation.IsComplete() : truncation.HasAppliedTopK();
  if (!plan.is_greedy && !(is_single && is_ready)) return DrawInTurn(truncation, needs_cut);
  NoteKeptSet(truncation);
  return {LOGITD_ROW_OK, plan.is_greedy ? FindGreedy<Format>(overview.highest)
                                        : truncation.DrawToken(rules::Purpose::kSample, 0)};
}

template <typename Format>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    FullSampleKernel(const __grid_constant__ SampleJob job) {
  const Slot slot = OpenSlot(job.batch);
  if (slot.row < 0) return;
  Row row = StartRow<Format, /*kStaggers=*/true>(job.batch, slot);
  const Counting counting = PlanSampling<Format, Use::kAnything>(job, slot, row);
  Prepare<Format>(job, slot, row);
  if (const Draft draft = DraftOf(job, slot); draft.q != nullptr && Thread() == 0) {
    Notes<Format>::Own().draft = draft;
    if (draft.token < 0) Shared().plan.valid = false;
  }
  Describe<Format>(DrawTokens<Format>(Logprobs<Format>::Read(row, counting)));
}

}  // namespace

cudaError_t LaunchFullSample(const SampleJob& job, cudaStream_t stream) {
  return WithFormat(job.batch.logits.dtype, [&]<typename Format>(Format) {
    return GridOf<FullSampleKernel<Format>>(sizeof(Workspace)).LaunchBatch(job, stream);
  });
}

}  // namespace logitd::cuda
