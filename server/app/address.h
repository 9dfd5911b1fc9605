#pragma once

#include <string>

#include "absl/status/status.h"

namespace logitd::app {

// Refuses what gRPC would take in a way that nobody means: it reads a missing port as 443, and
// replaces the socket file of a server that is still running.
absl::Status CheckListenAddress(const std::string& address);

bool IsHostAndPort(const std::string& address);

// Whether only this machine can reach it: a Unix socket, or a host that is nothing but loopback.
bool IsLocal(const std::string& address);

// The address with the port that was bound, which differs for port 0.
std::string BoundAddress(const std::string& address, int port);

}  // namespace logitd::app
