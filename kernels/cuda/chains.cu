// The end of Verify: each chain stops at its first position that did not yield the draft.
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/id_lists.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/padding.cuh"
#include "kernels/cuda/slot.cuh"
#include "kernels/rules/arrays.h"

namespace logitd::cuda {
namespace {

__global__ void __launch_bounds__(kThreads) ChainKernel(const __grid_constant__ ChainJob job) {
  OpenBlock();
  const LogitdLists& drafts = job.batch.drafts;
  const int32_t chain = Team::Index();
  const int32_t positions = job.batch.positions;
  const int64_t first_slot = int64_t{chain} * positions;
  const rules::ListSpan span = rules::SpanFor(drafts, chain);
  const bool has_rows =
      FirstRowOfChain(drafts, positions, chain) + span.length < job.batch.logits.rows;

  int32_t status = LOGITD_ROW_INVALID;
  auto accepted = static_cast<int32_t>(span.length);
  const bool is_valid = has_rows && ListsTokens(drafts, chain, job.batch.vocabulary);
  WaitForKernelAhead();
  if (is_valid) {
    const LogitdInts tokens{job.tokens.data, job.tokens.wide};
    for (int32_t j = Thread(); j < span.length; j += kThreads) {
      if (job.slot_statuses[first_slot + j] != LOGITD_ROW_OK ||
          rules::At(tokens, first_slot + j) != rules::At(drafts.ids, span.start + j)) {
        accepted = min(accepted, j);
      }
    }
    accepted = Reduce<Lowest>(Crew::OfBlock(), accepted);
    status = job.slot_statuses[first_slot + accepted];
    if (status == kDraftRejected) status = LOGITD_ROW_OK;
  }

  const int32_t emitted = status == LOGITD_ROW_OK ? accepted + 1 : 0;
  for (int32_t j = emitted + Thread(); j < positions; j += kThreads) {
    rules::Put(job.tokens, first_slot + j, -1);
  }
  ClearDetails(job.details, 1, first_slot + emitted, positions - emitted);
  if (Thread() == 0) {
    job.accepted[chain] = max(emitted - 1, 0);
    job.statuses[chain] = status;
  }
}

}  // namespace

cudaError_t LaunchChains(const ChainJob& job, int64_t chains, cudaStream_t stream) {
  return GridOf<ChainKernel>(0).Launch(&job, {.rows = chains}, stream);
}

}  // namespace logitd::cuda
