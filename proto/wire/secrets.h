// Reads the files of TLS and of the bearer token, the same way for the server and its clients.
#pragma once

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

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

inline absl::StatusOr<std::string> ReadPem(const std::string& path) {
  absl::StatusOr<std::string> text = ReadSecret(path);
  if (!text.ok()) return text;
  // TLS libraries take no lone CR for a line's end.
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &*text);
  if (absl::StrContains(*text, "-----BEGIN ")) return text;
  return absl::InvalidArgumentError(absl::StrCat(path, " is not a PEM file"));
}

// Without the white space around it.
inline absl::StatusOr<std::string> ReadToken(const std::string& path) {
  absl::StatusOr<std::string> token = ReadSecret(path);
  if (!token.ok()) return token;
  absl::StripAsciiWhitespace(&*token);
  if (!token->empty() && std::ranges::all_of(*token, absl::ascii_isgraph)) return token;
  return absl::InvalidArgumentError(absl::StrCat(
      path, " must hold one token of printable ASCII, with no space or byte-order mark"));
}

// The paths of one side's files, or their contents. Any may be empty.
struct Secrets {
  std::string ca;
  std::string cert;
  std::string key;
  std::string token;
};

inline absl::StatusOr<Secrets> ReadSecrets(Secrets files) {
  for (std::string* file : {&files.ca, &files.cert, &files.key, &files.token}) {
    if (file->empty()) continue;
    absl::StatusOr<std::string> text = file == &files.token ? ReadToken(*file) : ReadPem(*file);
    if (!text.ok()) return text.status();
    *file = *std::move(text);
  }
  return files;
}

}  // namespace logitd::wire
