#include "server/engine/engine.h"

#include <algorithm>
#include <map>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/api/array_walk.h"

namespace logitd::engine {
namespace {

// One f32 row of 262,144 tokens, with a mask and a history.
constexpr double kSmallBytes = 1280 << 10;
// With more, one lane would take a whole backlog while the others' copies could overlap with it.
constexpr size_t kMaxFused = 16;
constexpr int64_t kQuickColumns = 160'000;

bool IsSmall(const Call& call) {
  double bytes = 0;
  const auto add = [&](const Array& array, const void* /*pointer*/, int64_t /*row_stride*/) {
    bytes += static_cast<double>(array.rows) * array.columns * array.element_bytes;
  };
  std::visit([&](const auto& operation) { ForEachArray(operation, add); }, call);
  const auto* sample = std::get_if<LogitdSampleCall>(&call);
  return bytes * (sample != nullptr ? sample->draws : 1) <= kSmallBytes;
}

// A row that arrived inline has just passed through the host's caches, and a core samples it in
// less time than a GPU needs to fetch it and launch. Not so with lists or optional outputs.
bool IsQuickOnCpu(const Job& job) {
  const auto* call = std::get_if<LogitdSampleCall>(&job.call());
  if (call == nullptr || call->logits.rows != 1 || call->logits.columns > kQuickColumns ||
      call->draws != 1 || job.region().bytes > 0 || job.logits().empty() ||
      job.logits().front().place != Place::kPageable) {
    return false;
  }
  const LogitdShaping& shaping = call->shaping;
  int64_t listed = shaping.prompt_ids.size + shaping.output_ids.size + shaping.prompt_mask.masks;
  for (const int i : {0, 1}) {
    listed += shaping.allowed_token_ids[i].size + shaping.banned_token_ids[i].size +
              shaping.logit_bias[i].size;
  }
  const LogitdDetails& details = call->details;
  return listed == 0 && details.token_logprobs == nullptr && details.named_logprobs == nullptr &&
         details.entropies == nullptr && details.kept_sizes == nullptr;
}

}  // namespace

bool Engine::Station::Accepts(const Entry& entry) const {
  if (quick_only) return entry.is_quick;
  const int gpu = entry.job->gpu();
  return (entry.is_small || !small_only) && (gpu < 0 || gpu == lane->gpu());
}

Engine::Engine(std::vector<std::unique_ptr<Lane>> lanes, EngineOptions options)
    : options_(std::move(options)) {
  std::map<int, std::vector<std::unique_ptr<Lane>>> devices;
  for (std::unique_ptr<Lane>& lane : lanes) devices[lane->gpu()].push_back(std::move(lane));
  // The devices take turns, so that a few jobs at once spread over them all.
  for (size_t rank = 0; stations_.size() < lanes.size(); ++rank) {
    for (auto& [gpu, own] : devices) {
      if (rank >= own.size()) continue;
      const bool quick_only = gpu < 0 && devices.size() > 1;
      Station& station = quick_only ? stations_.emplace_front() : stations_.emplace_back();
      station.quick_only = quick_only;
      station.lane = std::move(own[rank]);
      station.small_only = rank == 0 && own.size() > 1;
      station.thread = std::thread([this, &station] { Work(station); });
    }
  }
}

Engine::~Engine() { Drain(absl::UnixEpoch()); }

void Engine::Submit(std::unique_ptr<Job> job, Submitter submitter) {
  const bool is_small = IsSmall(job->call());
  const bool is_quick = IsQuickOnCpu(*job);
  Entry entry = {
      .job = std::move(job), .submitted = Clock::now(), .is_small = is_small, .is_quick = is_quick};
  std::unique_lock lock(mutex_);
  const auto idle = std::ranges::find_if(
      stations_, [&](const Station& station) { return !station.busy && station.Accepts(entry); });
  absl::Status status = refusal_;
  if (status.ok() && idle == stations_.end() && queue_.size() >= options_.max_queue) {
    status = absl::ResourceExhaustedError(
        absl::StrCat("the server is overloaded: ", queue_.size(), " calls are waiting"));
  }
  if (!status.ok()) {
    lock.unlock();
    entry.job->Finish(status);
    return;
  }
  if (idle == stations_.end()) {
    queue_.push_back(std::move(entry));
    return;
  }
  const bool runs_here =
      submitter == Submitter::kWaits || idle->quick_only || (is_small && idle->lane->gpu() >= 0);
  idle->busy = true;
  idle->handed_over = !runs_here;
  idle->entries.push_back(std::move(entry));
  if (!runs_here) {
    idle->wake.notify_one();
    return;
  }
  lock.unlock();
  Serve(*idle);
  lock.lock();
  Refill(*idle);
  if (idle->handed_over || !refusal_.ok()) idle->wake.notify_one();
}

void Engine::Drain(absl::Time deadline) {
  {
    std::unique_lock lock(mutex_);
    refusal_.Update(absl::UnavailableError("the server is shutting down"));
    for (Station& station : stations_) station.wake.notify_one();
    queue_empty_.wait_until(lock, absl::ToChronoTime(deadline), [this] { return queue_.empty(); });
  }
  FailQueued();
  for (Station& station : stations_) {
    if (station.thread.joinable()) station.thread.join();
  }
}

void Engine::Work(Station& station) {
  std::unique_lock lock(mutex_);
  while (true) {
    station.wake.wait(lock,
                      [&] { return station.handed_over || (!station.busy && !refusal_.ok()); });
    if (!station.handed_over) return;
    lock.unlock();
    Serve(station);
    lock.lock();
    Refill(station);
  }
}

void Engine::Refill(Station& station) {
  std::vector<Entry>& taken = station.entries;
  const auto joins = [&](const Entry& entry) {
    // Fusing reads the masks, which the host cannot do on a GPU.
    return entry.is_small && !entry.job->logits().empty() &&
           entry.job->region().place != Place::kDevice &&
           CanFuse(taken.front().job->call(), entry.job->call());
  };
  const bool takes_more = !lost_ && !station.quick_only;
  for (auto next = queue_.begin();
       next != queue_.end() && takes_more && taken.size() < kMaxFused;) {
    if (!station.Accepts(*next) || !(taken.empty() || joins(*next))) {
      ++next;
      continue;
    }
    taken.push_back(std::move(*next));
    next = queue_.erase(next);
    // The CPU has no cost for a launch to share.
    if (taken.size() == 1 && (station.lane->gpu() < 0 || !joins(taken.front()))) break;
  }
  station.busy = station.handed_over = !taken.empty();
  if (queue_.empty()) queue_empty_.notify_all();
}

void Engine::Serve(Station& station) {
  std::erase_if(station.entries, [](const Entry& entry) {
    const bool abandoned = entry.job->IsAbandoned();
    if (abandoned) entry.job->Finish(absl::CancelledError("the caller is gone"));
    return abandoned;
  });
  if (station.entries.empty()) return;
  const Clock::time_point start = Clock::now();
  station.queued.clear();
  for (const Entry& entry : station.entries) {
    station.queued.push_back(absl::FromChrono(start - entry.submitted));
  }
  StageTimes times;
  const absl::Status status = Launch(station, times);
  if (absl::IsInternal(status)) Lose(status);

  const RunReport report = {.jobs = static_cast<int>(station.entries.size()),
                            .spared_gpu = station.quick_only,
                            .queued = station.queued,
                            .copy = absl::FromChrono(times.copy),
                            .kernel = absl::FromChrono(times.kernel)};
  {
    // Before the replies, so that a caller finds its own call in the totals.
    const std::lock_guard lock(mutex_);
    ++totals_.launches;
    if (report.spared_gpu) ++totals_.spared_gpu;
    for (const absl::Duration queued : report.queued) {
      ++totals_.jobs;
      totals_.queued += queued;
      totals_.copy += report.copy;
      totals_.kernel += report.kernel;
    }
  }
  options_.on_run(report);
  for (const Entry& entry : station.entries) entry.job->Finish(status);
  station.entries.clear();
}

absl::Status Engine::Launch(Station& station, StageTimes& times) {
  const auto watch = launches_.Start([this] {
    Lose(absl::InternalError(
        absl::StrCat("a launch has run for over ", absl::FormatDuration(options_.launch_timeout))));
  });
  if (station.entries.size() == 1) {
    const Job& job = *station.entries.front().job;
    return station.lane->RunFrom(job.call(), job.logits(), job.region(), times);
  }
  station.parts.clear();
  station.chunks.clear();
  for (const Entry& entry : station.entries) {
    station.parts.push_back(&std::get<LogitdSampleCall>(entry.job->call()));
    const std::span<const Chunk> logits = entry.job->logits();
    station.chunks.insert(station.chunks.end(), logits.begin(), logits.end());
  }
  const LogitdSampleCall fused = station.fusion.Fuse(station.parts);
  absl::Status status = station.lane->RunFrom(fused, station.chunks, {}, times);
  if (status.ok()) Fusion::Scatter(fused, station.parts);
  return status;
}

// The calls that were only waiting get UNAVAILABLE, so that clients retry them elsewhere. Those
// that ran keep INTERNAL: if one was the cause, a retry would take the next replica down too.
void Engine::Lose(const absl::Status& cause) {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(lost_, true)) return;
    refusal_ = absl::UnavailableError(absl::StrCat("a device is lost: ", cause.message()));
  }
  options_.on_lost(cause);
  FailQueued();
}

void Engine::FailQueued() {
  std::unique_lock lock(mutex_);
  const std::deque<Entry> entries = std::exchange(queue_, {});
  const absl::Status status = refusal_;
  lock.unlock();
  queue_empty_.notify_all();
  for (const Entry& entry : entries) entry.job->Finish(status);
}

size_t Engine::queue_depth() const {
  const std::lock_guard lock(mutex_);
  return queue_.size();
}

Totals Engine::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

}  // namespace logitd::engine
