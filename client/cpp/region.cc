#include "client/cpp/region.h"

#include <cstring>
#include <limits>
#include <utility>

#include "absl/time/clock.h"
#include "client/cpp/inline_path.h"

namespace logitd::client {
namespace {

constexpr size_t kMaxReplyBytes = std::numeric_limits<int>::max();

// How soon a server with no queue answers. A call polls that long for its reply, unless the last
// call took longer: under load, the server needs the cores more.
absl::Duration QuickCall(int64_t bytes, bool on_gpu) {
  constexpr int64_t kBytesPerNanosecond = 32;
  if (on_gpu) return absl::Microseconds(500);  // The GPU switches processes twice.
  return absl::Microseconds(150) + absl::Nanoseconds(bytes / kBytesPerNanosecond);
}

absl::Status Receive(local::Socket& socket, const local::Waiting& waiting,
                     google::protobuf::Message& message, local::Descriptor* attached = nullptr) {
  const absl::StatusOr<absl::string_view> bytes = socket.Receive(kMaxReplyBytes, waiting, attached);
  if (!bytes.ok()) return bytes.status();
  if (message.ParseFromArray(bytes->data(), static_cast<int>(bytes->size())))
    return absl::OkStatus();
  return absl::InternalError("the server's reply does not parse");
}

}  // namespace

absl::StatusOr<std::shared_ptr<Region>> Region::Open(const std::string& path, size_t bytes,
                                                     BufferKind kind, absl::Time deadline) {
  if (path.empty()) return absl::FailedPreconditionError("this server offers no shared memory");
  absl::StatusOr<local::Socket> socket = local::Socket::Connect(path);
  if (!socket.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "shared memory needs the server's machine and the right to use its --region_socket: ",
        socket.status().message()));
  }
  std::shared_ptr<Region> region(new Region(std::move(*socket)));
  if (absl::Status status = region->Map(bytes, kind, deadline); !status.ok()) return status;
  return region;
}

absl::Status Region::Map(size_t bytes, BufferKind kind, absl::Time deadline) {
  gpu_ = local::Gpu::Current();
  v1::OpenRegionRequest request;
  request.set_bytes(bytes);
  on_gpu_ = kind == BufferKind::kGpu;
  request.set_on_gpu(on_gpu_);
  if (on_gpu_ && gpu_ != nullptr) request.set_gpu_uuid(gpu_->uuid());
  // A server without room answers and hangs up unasked, so its reply says more than this failure.
  socket_.Send(local::Frame(request), {.deadline = deadline}).IgnoreError();
  v1::OpenRegionResponse response;
  local::Descriptor descriptor;
  absl::Status status = Receive(socket_, {.deadline = deadline}, response, &descriptor);
  if (!status.ok()) return status;
  if (response.has_error()) return StatusOf(response.error());

  if (on_gpu_ && gpu_ == nullptr) {
    auto gpu = local::Gpu::WithUuid(response.gpu_uuid());
    if (!gpu.ok()) return gpu.status();
    gpu_ = std::move(*gpu);
  }
  absl::StatusOr<local::Mapping> memory = on_gpu_
                                              ? gpu_->MapMemory(descriptor, response.bytes())
                                              : local::MapHostMemory(descriptor, response.bytes());
  if (!memory.ok()) return memory.status();
  memory_ = std::move(*memory);
  return gpu_ != nullptr && !on_gpu_ ? gpu_->Pin(memory_) : absl::OkStatus();
}

absl::Status Region::Copy(void* to, const void* from, size_t bytes) const {
  if (gpu_ != nullptr) return gpu_->Copy(to, from, bytes);
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

absl::Status Region::AwaitWrites(std::optional<void*> stream) const {
  return gpu_ != nullptr ? gpu_->Synchronize(stream) : absl::OkStatus();
}

absl::StatusOr<v1::StreamResponse> Region::Exchange(v1::StreamRequest& request, int64_t logit_bytes,
                                                    absl::Time deadline) {
  const std::unique_lock lock(mutex_, absl::ToChronoTime(deadline));
  if (!lock.owns_lock()) return absl::DeadlineExceededError("Deadline Exceeded");
  request.set_id(++last_id_);
  const absl::Time quick = absl::Now() + QuickCall(logit_bytes, on_gpu_);
  const local::Waiting waiting = {deadline, was_quick_ ? quick : absl::InfinitePast()};
  absl::Status status = socket_.Send(local::Frame(request), waiting);
  v1::StreamResponse reply;
  // Calls that met their deadlines have left their replies here. ID 0 is for an unreadable request.
  while (status.ok()) {
    status = Receive(socket_, waiting, reply);
    if (reply.id() == last_id_ || reply.id() == 0) break;
  }
  was_quick_ = absl::Now() < quick;
  if (!status.ok()) return status;
  return Outcome(std::move(reply));
}

}  // namespace logitd::client
