#include "server/app/address.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace logitd::app {
namespace {

constexpr absl::string_view kUnix = "unix:";

absl::Status CheckSocketPath(absl::string_view path) {
  sockaddr_un peer{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof peer.sun_path) {
    return absl::InvalidArgumentError(
        absl::StrCat("a socket's path has 1 to ", sizeof peer.sun_path - 1, " bytes"));
  }
  path.copy(peer.sun_path, path.size());
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  const bool answered = connect(probe, reinterpret_cast<sockaddr*>(&peer), sizeof peer) == 0;
  close(probe);
  return answered ? absl::FailedPreconditionError("another server is listening there")
                  : absl::OkStatus();
}

}  // namespace

absl::Status CheckListenAddress(const std::string& address) {
  if (absl::StartsWith(address, kUnix)) return CheckSocketPath(absl::StripPrefix(address, kUnix));
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 || port > 65535) {
    return absl::InvalidArgumentError("expected HOST:PORT or unix:PATH");
  }
  return absl::OkStatus();
}

std::string BoundAddress(const std::string& address, int port) {
  if (absl::StartsWith(address, kUnix)) return address;
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

}  // namespace logitd::app
