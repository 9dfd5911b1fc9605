// Offers shared regions on a Unix socket that file permissions guard. No network reaches it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/regions/session.h"

namespace logitd::regions {

struct ListenerOptions {
  // A path, for the server's user and group; or "auto": a new folder that only its user can enter.
  std::string path;
  uint64_t max_bytes = 0;  // Of all regions together.
  size_t max_message_bytes = 0;
  std::vector<int> gpus;
};

class Listener {
 public:
  // Each has a thread, which sleeps while its caller is silent.
  static constexpr size_t kMaxConnections = 512;

  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const ListenerOptions& options);

  // Ends the connections, once their calls are answered, and removes the socket.
  ~Listener();

  [[nodiscard]] const std::string& path() const { return path_; }

  // Starts to accept connections.
  void Serve(Handler handler);

 private:
  Listener(std::unique_ptr<Allocator> allocator, size_t max_message_bytes)
      : allocator_(std::move(allocator)), max_message_bytes_(max_message_bytes) {}
  absl::Status Listen(std::string path);
  void Accept();
  void Admit(local::Socket socket);

  const std::unique_ptr<Allocator> allocator_;
  const size_t max_message_bytes_;
  std::string folder_;  // If it is ours.
  std::string path_;    // Once it is ours.
  local::Descriptor socket_;
  Handler handler_;
  std::thread acceptor_;

  std::mutex mutex_;
  std::condition_variable closed_;
  std::list<local::Socket> connections_;
  bool stopping_ = false;
};

}  // namespace logitd::regions
