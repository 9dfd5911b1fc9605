#include "server/regions/listener.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"

namespace logitd::regions {
namespace {

constexpr absl::StatusCode kUnusable = absl::StatusCode::kFailedPrecondition;

// A socket that a killed server has left behind.
bool IsStale(const std::string& path) {
  struct stat file = {};
  if (lstat(path.c_str(), &file) != 0 || !S_ISSOCK(file.st_mode)) return false;
  return !local::Socket::Connect(path).ok() && errno == ECONNREFUSED;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const ListenerOptions& options) {
  auto allocator = Allocator::Open(options.gpus, options.max_bytes);
  if (!allocator.ok()) return allocator.status();
  std::unique_ptr<Listener> listener(
      new Listener(std::move(*allocator), options.max_message_bytes));
  if (absl::Status status = listener->Listen(options.path); !status.ok()) return status;
  return listener;
}

absl::Status Listener::Listen(std::string path) {
  if (path == "auto") {
    const char* parent = std::getenv("TMPDIR");
    std::string folder = absl::StrCat(parent != nullptr ? parent : "/tmp", "/logitd-XXXXXX");
    if (mkdtemp(folder.data()) == nullptr) return local::SystemError(kUnusable, folder);
    folder_ = folder;
    path = folder + "/regions";
  }
  // Callers learn the path from GetInfo, and have other working directories.
  if (!path.starts_with('/')) return absl::InvalidArgumentError("the path must be absolute");
  const absl::StatusOr<sockaddr_un> address = local::AddressOf(path);
  if (!address.ok()) return address.status();
  if (IsStale(path)) unlink(path.c_str());
  socket_ = local::Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof(*address)) != 0) {
    return local::SystemError(kUnusable, path);
  }
  path_ = path;
  // Nobody can connect before listen, so the permissions are in place in time.
  if (chmod(path.c_str(), 0660) != 0 || listen(socket_.get(), SOMAXCONN) != 0) {
    return local::SystemError(kUnusable, path);
  }
  return absl::OkStatus();
}

Listener::~Listener() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  closed_.notify_all();
  if (!path_.empty()) unlink(path_.c_str());
  if (!folder_.empty()) rmdir(folder_.c_str());
  shutdown(socket_.get(), SHUT_RDWR);
  const auto all_closed = [this] { return connections_.empty(); };
  for (const local::Socket& connection : connections_) connection.Shutdown(SHUT_RD);
  closed_.wait_for(lock, std::chrono::seconds(1), all_closed);
  for (const local::Socket& connection : connections_) connection.Shutdown(SHUT_RDWR);
  closed_.wait(lock, all_closed);
  lock.unlock();
  if (acceptor_.joinable()) acceptor_.join();
}

void Listener::Serve(Handler handler) {
  handler_ = std::move(handler);
  acceptor_ = std::thread([this] { Accept(); });
}

void Listener::Accept() {
  while (true) {
    local::Descriptor accepted(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    if (accepted.get() >= 0) {
      Admit(local::Socket(std::move(accepted)));
    } else {
      closed_.wait_for(lock, std::chrono::milliseconds(100));  // Out of descriptors, for now.
    }
  }
}

void Listener::Admit(local::Socket socket) {
  const absl::Status full = absl::ResourceExhaustedError(
      absl::StrCat("the server has no room for more than ", connections_.size(), " regions"));
  if (connections_.size() >= kMaxConnections) {
    Refuse(socket, full);
    return;
  }
  const auto connection = connections_.insert(connections_.end(), std::move(socket));
  try {
    std::thread([this, connection] {
      RunSession(*connection, *allocator_, max_message_bytes_, handler_);
      const std::lock_guard lock(mutex_);
      connections_.erase(connection);
      closed_.notify_all();
    }).detach();
  } catch (const std::system_error&) {
    Refuse(*connection, full);
    connections_.erase(connection);
  }
}

}  // namespace logitd::regions
