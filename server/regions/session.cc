#include "server/regions/session.h"

#include <sys/socket.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/rpc/strict.h"

namespace logitd::regions {
namespace {

constexpr uint64_t kHostPage = uint64_t{4} << 10;
constexpr uint64_t kGpuPage = uint64_t{2} << 20;
constexpr size_t kMaxOpeningBytes = 1024;
constexpr absl::Duration kOpeningTimeout = absl::Seconds(10);

// Only the connection's own thread writes, so a caller that does not read stalls nobody else.
class LocalCaller final : public rpc::Caller {
 public:
  explicit LocalCaller(local::Socket& socket) : socket_(socket) {}

  [[nodiscard]] bool Waits() const override { return true; }

  [[nodiscard]] bool IsGone() const override {
    // A job that runs on this thread was read a moment ago.
    return std::this_thread::get_id() != thread_ && socket_.IsClosed();
  }

  void Reply(const v1::StreamResponse& reply, rpc::Ticket ticket) override {
    std::string frame = local::Frame(reply);
    if (std::this_thread::get_id() == thread_) {
      // Sent at once, ahead of the lane's tidying up, as far as the socket has room.
      frame.erase(0, socket_.SendWhatFits(frame));
    }
    std::unique_lock lock(mutex_);
    unsent_ = std::move(frame);
    ticket_ = std::move(ticket);
    lock.unlock();
    replied_.notify_one();
  }

  absl::Status SendReply() {
    std::unique_lock lock(mutex_);
    replied_.wait(lock, [this] { return unsent_.has_value(); });
    const std::string frame = *std::exchange(unsent_, std::nullopt);
    const rpc::Ticket ticket = std::move(ticket_);
    lock.unlock();
    if (ticket != nullptr && !frame.empty())
      ticket->AwaitCaller([this] { socket_.Shutdown(SHUT_RDWR); });
    return socket_.Send(frame);
  }

 private:
  local::Socket& socket_;
  const std::thread::id thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::condition_variable replied_;
  std::optional<std::string> unsent_;
  rpc::Ticket ticket_;
};

absl::Status Parse(absl::string_view bytes, google::protobuf::Message& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return absl::OkStatus();
  return rpc::Unparsable(message);
}

absl::StatusOr<Allocation> OpenRegion(local::Socket& socket, Allocator& allocator) {
  const auto bytes = socket.Receive(kMaxOpeningBytes, {.deadline = absl::Now() + kOpeningTimeout});
  if (!bytes.ok()) return bytes.status();
  v1::OpenRegionRequest request;
  absl::Status status = Parse(*bytes, request);
  if (status.ok()) status = rpc::RefuseUnknown(request);
  if (!status.ok()) return status;
  return allocator.Allocate(request);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Allocator>> Allocator::Open(const std::vector<int>& gpus,
                                                           uint64_t max_bytes) {
  std::unique_ptr<Allocator> allocator(new Allocator(max_bytes));
  for (const int index : gpus) {
    auto gpu = local::Gpu::WithIndex(index);
    if (!gpu.ok()) return gpu.status();
    allocator->devices_.push_back({index, std::move(*gpu)});
  }
  return allocator;
}

absl::StatusOr<Allocation> Allocator::Allocate(const v1::OpenRegionRequest& request) {
  if (request.bytes() == 0) return absl::InvalidArgumentError("a region's bytes must be positive");
  const uint64_t page = request.on_gpu() ? kGpuPage : kHostPage;
  const uint64_t bytes = (std::min(request.bytes(), max_bytes_ + 1) + page - 1) / page * page;
  uint64_t used = used_bytes_;
  do {
    if (bytes > max_bytes_ - used) {
      return absl::ResourceExhaustedError(absl::StrCat("a region of ", request.bytes(),
                                                       " bytes passes --max_region_bytes: ", used,
                                                       " of ", max_bytes_, " are in use"));
    }
  } while (!used_bytes_.compare_exchange_weak(used, used + bytes));

  absl::StatusOr<Allocation> made =
      request.on_gpu() ? OnGpu(bytes, request.gpu_uuid()) : OnHost(bytes);
  if (!made.ok()) {
    used_bytes_ -= bytes;
    return made;
  }
  std::shared_ptr<char>& data = made->memory.data;
  made->region.data = data.get();
  made->region.size = made->memory.size;
  data = {data.get(), [this, bytes, pages = data](char* /*start*/) mutable {
            pages.reset();
            used_bytes_ -= bytes;
          }};
  return made;
}

absl::StatusOr<Allocation> Allocator::OnHost(size_t bytes) const {
  absl::StatusOr<local::Mapping> memory = local::NewHostMemory(bytes);
  if (!memory.ok()) return memory.status();
  if (devices_.empty()) return Allocation{.memory = std::move(*memory)};
  if (absl::Status status = devices_.front().gpu->Pin(*memory); !status.ok()) return status;
  return Allocation{.memory = std::move(*memory), .region = {.place = Place::kPinned}};
}

absl::StatusOr<Allocation> Allocator::OnGpu(size_t bytes, const std::string& uuid) const {
  for (const auto& [index, gpu] : devices_) {
    if (!uuid.empty() && uuid != gpu->uuid()) continue;
    absl::StatusOr<local::Mapping> memory = gpu->NewMemory(bytes);
    if (!memory.ok()) return memory.status();
    return Allocation{.memory = std::move(*memory),
                      .region = {.place = Place::kDevice, .gpu = index},
                      .gpu_uuid = gpu->uuid()};
  }
  return absl::FailedPreconditionError(devices_.empty()
                                           ? "this server has no GPU; ask for host memory"
                                           : "this server does not use the caller's GPU");
}

void Refuse(local::Socket& socket, const absl::Status& status) {
  v1::OpenRegionResponse response;
  *response.mutable_error() = rpc::ErrorReply(0, status).error();
  socket.SendWhatFits(local::Frame(response));
}

void RunSession(local::Socket& socket, Allocator& allocator, size_t max_message_bytes,
                const Handler& handler) {
  absl::StatusOr<Allocation> allocation = OpenRegion(socket, allocator);
  if (!allocation.ok()) {
    Refuse(socket, allocation.status());
    return;
  }
  v1::OpenRegionResponse opened;
  opened.set_bytes(allocation->memory.size);
  opened.set_gpu_uuid(allocation->gpu_uuid);
  absl::Status status = socket.Send(local::Frame(opened), {}, allocation->memory.descriptor.get());
  allocation->memory.descriptor = {};

  const auto caller = std::make_shared<LocalCaller>(socket);
  while (status.ok()) {
    const absl::StatusOr<absl::string_view> bytes = socket.Receive(max_message_bytes);
    if (!bytes.ok()) {
      socket.SendWhatFits(local::Frame(rpc::ErrorReply(0, bytes.status())));
      return;
    }
    // Parsing copies every size and index out of the caller's reach before any is checked.
    rpc::Incoming incoming = {.bytes = bytes->size(), .region = allocation->region};
    incoming.parsed = Parse(*bytes, incoming.request);
    handler(std::move(incoming), caller);
    status = caller->SendReply();
  }
}

}  // namespace logitd::regions
