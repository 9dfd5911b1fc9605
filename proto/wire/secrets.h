// Reads the files of TLS and of the bearer token, the same way for the server and its clients.
#pragma once

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace logitd::wire {

// No error quotes the file's contents.
inline absl::StatusOr<std::string> ReadSecret(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path, ": ", std::generic_category().message(errno)));
  }
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

// Empty for an empty path.
inline absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadSecret(path);
  if (!text.ok() || absl::StrContains(*text, "-----BEGIN ")) return text;
  return absl::InvalidArgumentError(absl::StrCat(path, " is not a PEM file"));
}

// Without the white space around it. Empty for an empty path.
inline absl::StatusOr<std::string> ReadToken(const std::string& path) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> token = ReadSecret(path);
  if (!token.ok()) return token;
  absl::StripAsciiWhitespace(&*token);
  if (!token->empty() && std::ranges::all_of(*token, absl::ascii_isgraph)) return token;
  return absl::InvalidArgumentError(absl::StrCat(
      path, " must hold one token of printable ASCII, with no space or byte-order mark"));
}

}  // namespace logitd::wire
