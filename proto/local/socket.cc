#include "proto/local/socket.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <tuple>

#include "absl/time/clock.h"

namespace logitd::local {
namespace {

using Size = uint32_t;

constexpr size_t kLeastBuffer = size_t{4} << 10;
constexpr size_t kKeptBuffer = size_t{1} << 20;

// Room for one descriptor.
struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(int))] = {};
};

int FlagsFor(const Waiting& waiting) {
  const bool blocks =
      waiting.deadline == absl::InfiniteFuture() && waiting.spin_until == absl::InfinitePast();
  return blocks ? 0 : MSG_DONTWAIT;
}

}  // namespace

absl::StatusOr<sockaddr_un> AddressOf(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path) ||
      path.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat("a socket's path must have 1 to ", sizeof(address.sun_path) - 1, " bytes"));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

std::string Frame(const google::protobuf::MessageLite& message) {
  const auto size = static_cast<Size>(message.ByteSizeLong());
  std::string frame(sizeof(size) + size, '\0');
  std::memcpy(frame.data(), &size, sizeof(size));
  std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(frame.data()) +
                                                        sizeof(size));
  return frame;
}

absl::StatusOr<Socket> Socket::Connect(const std::string& path) {
  const absl::StatusOr<sockaddr_un> address = AddressOf(path);
  if (!address.ok()) return address.status();
  Descriptor descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (descriptor.get() < 0 ||
      connect(descriptor.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof(*address))) {
    return SystemError(absl::StatusCode::kFailedPrecondition, path);
  }
  return Socket(std::move(descriptor));
}

absl::Status Socket::Send(absl::string_view frame, const Waiting& waiting, int attached) {
  while (!frame.empty()) {
    iovec data = {const_cast<char*>(frame.data()), frame.size()};
    msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    Control control;
    if (attached >= 0) {
      message.msg_control = control.bytes;
      message.msg_controllen = sizeof(control.bytes);
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      header->cmsg_len = CMSG_LEN(sizeof(attached));
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(header), &attached, sizeof(attached));
    }
    if (const ssize_t sent = sendmsg(descriptor_.get(), &message, MSG_NOSIGNAL | FlagsFor(waiting));
        sent >= 0) {
      frame.remove_prefix(sent);
      attached = -1;
    } else if (absl::Status status = Await(POLLOUT, waiting); !status.ok()) {
      Shutdown(SHUT_WR);  // Half a message may have gone.
      return status;
    }
  }
  return absl::OkStatus();
}

size_t Socket::SendWhatFits(absl::string_view frame) {
  return std::max<ssize_t>(
      send(descriptor_.get(), frame.data(), frame.size(), MSG_NOSIGNAL | MSG_DONTWAIT), 0);
}

absl::StatusOr<absl::string_view> Socket::Receive(size_t max_bytes, const Waiting& waiting,
                                                  Descriptor* attached) {
  filled_ -= consumed_;
  std::memmove(buffer_.data(), buffer_.data() + std::exchange(consumed_, 0), filled_);
  if (filled_ == 0 && buffer_.size() > kKeptBuffer) std::string().swap(buffer_);

  Size size = 0;
  if (absl::Status status = Fill(sizeof(size), waiting, attached); !status.ok()) return status;
  std::memcpy(&size, buffer_.data(), sizeof(size));
  if (size > max_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the message has ", size, " bytes; the limit is ", max_bytes));
  }
  if (absl::Status status = Fill(sizeof(size) + size, waiting, attached); !status.ok()) {
    return status;
  }
  consumed_ = sizeof(size) + size;
  return absl::string_view(buffer_).substr(sizeof(size), size);
}

absl::Status Socket::Fill(size_t bytes, const Waiting& waiting, Descriptor* attached) {
  while (filled_ < bytes) {
    // The buffer grows with what has come, not with what is announced.
    if (filled_ == buffer_.size())
      buffer_.resize(std::max(kLeastBuffer, std::min(2 * filled_, bytes)));
    iovec data = {buffer_.data() + filled_, buffer_.size() - filled_};
    Control control;
    msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (attached != nullptr) {
      message.msg_control = control.bytes;
      message.msg_controllen = CMSG_LEN(sizeof(int));
    }
    const ssize_t got = recvmsg(descriptor_.get(), &message, MSG_CMSG_CLOEXEC | FlagsFor(waiting));
    if (got == 0) return absl::UnavailableError("the region's connection has ended");
    if (got < 0) {
      if (absl::Status status = Await(POLLIN, waiting); !status.ok()) return status;
      continue;
    }
    filled_ += got;
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
        header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header), sizeof(number));
      *attached = Descriptor(number);
    }
  }
  return absl::OkStatus();
}

absl::Status Socket::Await(short event, const Waiting& waiting) const {
  if (errno == EINTR) return absl::OkStatus();
  if (errno != EAGAIN) {
    return SystemError(absl::StatusCode::kUnavailable, "the region's connection has ended");
  }
  const absl::Time now = absl::Now();
  if (now >= waiting.deadline) return absl::DeadlineExceededError("Deadline Exceeded");
  if (now < waiting.spin_until) {
    sched_yield();
  } else {
    pollfd wanted = {.fd = descriptor_.get(), .events = event};
    const timespec left = absl::ToTimespec(std::min(waiting.deadline - now, absl::Hours(1)));
    ppoll(&wanted, 1, &left, nullptr);
  }
  return absl::OkStatus();
}

bool Socket::IsClosed() const {
  pollfd wanted = {.fd = descriptor_.get()};
  return poll(&wanted, 1, 0) > 0;
}

void Socket::Shutdown(int how) const { shutdown(descriptor_.get(), how); }

}  // namespace logitd::local
