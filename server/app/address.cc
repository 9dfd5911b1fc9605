#include "server/app/address.h"

#include <netdb.h>
#include <netinet/in.h>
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

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  const in_addr_t ip = ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
  return ip >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

}  // namespace

absl::Status CheckListenAddress(const std::string& address) {
  if (absl::StartsWith(address, kUnix)) return CheckSocketPath(absl::StripPrefix(address, kUnix));
  return IsHostAndPort(address) ? absl::OkStatus()
                                : absl::InvalidArgumentError("expected HOST:PORT or unix:PATH");
}

bool IsHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  return colon != std::string::npos && colon > 0 &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port >= 0 && port <= 65535;
}

bool IsLocal(const std::string& address) {
  if (absl::StartsWith(address, kUnix)) return true;
  const absl::string_view bracketed = absl::string_view(address).substr(0, address.rfind(':'));
  const std::string host(absl::StripSuffix(absl::StripPrefix(bracketed, "["), "]"));
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return false;
  bool local = true;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    local = local && IsLoopback(each->ai_addr);
  }
  freeaddrinfo(found);
  return local;
}

std::string BoundAddress(const std::string& address, int port) {
  if (absl::StartsWith(address, kUnix)) return address;
  return absl::StrCat(address.substr(0, address.rfind(':') + 1), port);
}

}  // namespace logitd::app
