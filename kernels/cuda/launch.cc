#include "kernels/cuda/launch.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "kernels/cuda/jobs.h"
#include "kernels/cuda/tuning.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/edits.h"
#include "kernels/rules/parameters.h"

namespace logitd::cuda {
namespace {

constexpr int64_t kAlignment = 16;
constexpr int64_t kMaxSlotsPerLaunch = int64_t{1} << 24;

int64_t Aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

int64_t MaxLength(const LogitdLists& lists) { return lists.given ? lists.max_length : 0; }

bool MayDiffer(const LogitdReal& real, float from) {
  return real.rows != nullptr || real.value != from;
}

LogitdInteger AsInteger(const LogitdReal& real) {
  return {.value = rules::BitCast<int32_t>(real.value),
          .rows = {.data = real.rows},
          .present = real.present,
          .indirect = real.indirect};
}

// Whether all other fields are the request's, and so known to the host and checked by it.
bool VariesOnlyIn(const Fields& fields, std::initializer_list<Field> free) {
  for (int field = 0; field < kFields; ++field) {
    const bool is_free = std::ranges::find(free, field) != free.end();
    if (!is_free && fields.of[field].rows.data != nullptr) return false;
  }
  return true;
}

// In the order of Field.
Fields FieldsOf(const LogitdShaping& shaping, const LogitdSeeding& seeding = {},
                const LogitdDetails& details = {}, const LogitdInteger& n = {.value = 1}) {
  Fields fields{.of = {AsInteger(shaping.temperature), AsInteger(shaping.top_p),
                       AsInteger(shaping.min_p), shaping.top_k, shaping.order,
                       AsInteger(shaping.repetition_penalty), AsInteger(shaping.frequency_penalty),
                       AsInteger(shaping.presence_penalty), seeding.seed, seeding.offset,
                       seeding.stream, n, details.logprobs, details.logprob_mode, details.entropy,
                       details.kept_cap}};
  fields.has_arrays = !VariesOnlyIn(fields, {});
  return fields;
}

bool Truncates(const LogitdShaping& shaping, int32_t vocabulary) {
  const rules::Filters filters{
      .top_p = shaping.top_p.value, .min_p = shaping.min_p.value, .top_k = shaping.top_k.value};
  return filters.Truncates(vocabulary);
}

template <typename Call>
Batch BatchOf(const Call& call) {
  return {.logits = call.logits,
          .vocabulary = rules::Vocabulary(call.logits, call.shaping),
          .bitmask = call.shaping.bitmask};
}

EditJob EditJobOf(const Batch& batch, const LogitdShaping& shaping) {
  return {.batch = batch,
          .lists = {shaping.allowed_token_ids[0], shaping.allowed_token_ids[1],
                    shaping.banned_token_ids[0], shaping.banned_token_ids[1], shaping.logit_bias[0],
                    shaping.logit_bias[1], shaping.prompt_ids, shaping.output_ids, batch.drafts},
          .penalties = {shaping.repetition_penalty, shaping.frequency_penalty,
                        shaping.presence_penalty},
          .prompt_mask = shaping.prompt_mask};
}

// How a call's slots are cut into launches that share one piece of scratch for their edits.
class Schedule {
 public:
  Schedule(const LogitdMatrix& logits, const LogitdShaping& shaping, int64_t slots,
           int64_t drafts = 0)
      : shaping_(shaping), slots_(slots), slots_per_launch_(std::min(slots, kMaxSlotsPerLaunch)) {
    const bool penalises_drafts = drafts > 0 && (MayDiffer(shaping.repetition_penalty, 1) ||
                                                 MayDiffer(shaping.frequency_penalty, 0) ||
                                                 MayDiffer(shaping.presence_penalty, 0));
    if (!rules::HasEdits(shaping) && !penalises_drafts) return;

    const int64_t vocabulary = rules::Vocabulary(logits, shaping);
    const int64_t listed = MaxLength(shaping.logit_bias[0]) + MaxLength(shaping.logit_bias[1]) +
                           MaxLength(shaping.prompt_ids) + MaxLength(shaping.output_ids) + drafts;
    const int64_t capacity =
        shaping.prompt_mask.masks > 0 ? vocabulary : std::min(listed, vocabulary);
    const int64_t mask_bytes = Aligned((vocabulary + 7) / 8);
    edits_ = {.slot_bytes = Aligned(int64_t{sizeof(EditHeader)} + mask_bytes +
                                    capacity * int64_t{sizeof(Entry)}),
              .mask_words = static_cast<int32_t>(mask_bytes / int64_t{sizeof(int32_t)})};

    const int64_t input_bytes = logits.rows * vocabulary * rules::ElementBytes(logits.dtype);
    int64_t budget = input_bytes / kInputPerScratch;
    if (input_bytes < kLargeBatchBytes) {
      budget = std::max(budget, std::min(kSlotsThatFillGpu * edits_.slot_bytes, kAmpleScratch));
    }
    slots_per_launch_ =
        std::min(slots_per_launch_, std::max<int64_t>(budget / edits_.slot_bytes, 1));
  }

  [[nodiscard]] size_t EditBytes() const {
    return static_cast<size_t>(slots_per_launch_ * edits_.slot_bytes);
  }

  // Points job.batch at each run of slots in turn.
  template <typename Job>
  cudaError_t Run(Job& job, cudaError_t (*launch)(const Job&, cudaStream_t), void* scratch,
                  cudaStream_t stream) const {
    Batch& batch = job.batch;
    batch.edits = edits_;
    if (edits_.slot_bytes > 0) batch.edits.data = static_cast<char*>(scratch);
    for (; batch.first_slot < slots_; batch.first_slot += slots_per_launch_) {
      batch.slots = std::min(slots_per_launch_, slots_ - batch.first_slot);
      if (edits_.slot_bytes > 0) {
        if (const cudaError_t error = LaunchEdits(EditJobOf(batch, shaping_), stream)) return error;
      }
      if (const cudaError_t error = launch(job, stream)) return error;
    }
    return cudaSuccess;
  }

 private:
  const LogitdShaping& shaping_;
  int64_t slots_;
  int64_t slots_per_launch_;
  EditScratch edits_;
};

template <typename Call>
Schedule ScheduleOf(const Call& call) {
  return {call.logits, call.shaping, call.logits.rows};
}

int64_t Positions(const LogitdVerifyCall& call) { return MaxLength(call.draft_ids) + 1; }

Schedule ScheduleOf(const LogitdVerifyCall& call) {
  return {call.logits, call.shaping, call.chains * Positions(call), MaxLength(call.draft_ids)};
}

template <typename Call>
auto SampleKernelFor(const Call& call, const SampleJob& job) {
  const LogitdDetails& details = job.details;
  const bool is_plain = job.draws == 1 && job.draft_probs.data == nullptr &&
                        !details.logprob_token_ids.given && details.token_logprobs == nullptr &&
                        details.top_ids.data == nullptr && details.entropies == nullptr &&
                        details.kept_sizes == nullptr;
  const bool is_untruncated =
      ScheduleOf(call).EditBytes() == 0 &&
      VariesOnlyIn(job.fields, {kTemperature, kSeed, kOffset, kStream}) &&
      (IsAlwaysGreedy(call.shaping) || !Truncates(call.shaping, job.batch.vocabulary));
  if (!is_plain) return LaunchFullSample;
  return is_untruncated ? LaunchUntruncatedSample : LaunchPlainSample;
}

}  // namespace

bool IsAlwaysGreedy(const LogitdShaping& shaping) {
  return (shaping.temperature.rows == nullptr && shaping.temperature.value == 0) ||
         (shaping.top_k.rows.data == nullptr && shaping.top_k.value == 1);
}

size_t ScratchBytes(const LogitdSampleCall& call) { return ScheduleOf(call).EditBytes(); }

size_t ScratchBytes(const LogitdFilterCall& call) { return ScheduleOf(call).EditBytes(); }

size_t ScratchBytes(const LogitdTopKCall& /*call*/) { return 0; }

size_t ScratchBytes(const LogitdVerifyCall& call) {
  return ScheduleOf(call).EditBytes() +
         static_cast<size_t>(call.chains * Positions(call)) * sizeof(int32_t);
}

cudaError_t Launch(const LogitdSampleCall& call, void* scratch, cudaStream_t stream) {
  SampleJob job{.batch = BatchOf(call),
                .fields = FieldsOf(call.shaping, call.seeding, call.details, call.n),
                .draws = call.draws,
                .failed_token = call.failed_token,
                .tokens = call.tokens,
                .statuses = call.statuses,
                .details = call.details};
  return ScheduleOf(call).Run(job, SampleKernelFor(call, job), scratch, stream);
}

cudaError_t Launch(const LogitdFilterCall& call, void* scratch, cudaStream_t stream) {
  FilterJob job{.batch = BatchOf(call),
                .fields = FieldsOf(call.shaping),
                .processed = call.values == LOGITD_VALUES_PROCESSED,
                .output = call.output,
                .output_stride = call.output_stride,
                .statuses = call.statuses};
  const bool only_masks = !job.processed && !rules::HasEdits(call.shaping) &&
                          !job.fields.has_arrays && !IsAlwaysGreedy(call.shaping) &&
                          !Truncates(call.shaping, job.batch.vocabulary);
  return ScheduleOf(call).Run(job, only_masks ? LaunchMask : LaunchFilter, scratch, stream);
}

cudaError_t Launch(const LogitdTopKCall& call, void* /*scratch*/, cudaStream_t stream) {
  const bool is_short = call.width <= (call.sorted ? kSortCapacity : kListCapacity);
  return is_short ? LaunchShortTopK(call, stream) : LaunchLongTopK(call, stream);
}

// All positions are sampled at once, each as if the drafts before it were accepted.
cudaError_t Launch(const LogitdVerifyCall& call, void* scratch, cudaStream_t stream) {
  if (call.chains == 0) return cudaSuccess;
  const Schedule schedule = ScheduleOf(call);
  SampleJob job{
      .batch = BatchOf(call),
      .fields = FieldsOf(call.shaping, call.seeding, call.details),
      .tokens = call.tokens,
      .statuses = reinterpret_cast<int32_t*>(static_cast<char*>(scratch) + schedule.EditBytes()),
      .details = call.details,
      .draft_probs = call.draft_probs};
  job.batch.positions = static_cast<int32_t>(Positions(call));
  job.batch.drafts = call.draft_ids;
  if (const cudaError_t error = schedule.Run(job, SampleKernelFor(call, job), scratch, stream))
    return error;
  return LaunchChains(
      {job.batch, call.details, call.tokens, job.statuses, call.accepted, call.statuses},
      call.chains, stream);
}

}  // namespace logitd::cuda
