#pragma once

#include <gmock/gmock.h>

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "server/app/server.h"
#include "tests/server/support/fake_backend.h"

namespace logitd::testing {

// A quiet server in this process, on a free loopback port and a FakeBackend.
class TestServer {
 public:
  explicit TestServer(app::ServerOptions options = {});
  ~TestServer() { gate_.Release(); }

  Gate& gate() { return gate_; }
  app::Server& server() { return *server_; }
  [[nodiscard]] const std::string& address() const { return server_->address(); }

 private:
  Gate gate_;
  std::unique_ptr<app::Server> server_;
};

app::Backends FakeBackends(Gate& gate);

void ParseInto(const std::string& text, google::protobuf::Message& message);

// From protobuf's text format.
template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  ParseInto(text, message);
  return message;
}

// A new folder, removed with all that it holds.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();

  [[nodiscard]] std::string Path(const std::string& name) const { return path_ + "/" + name; }
  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes);

 private:
  std::string path_;
};

MATCHER_P2(Fails, code, words, "") {
  *result_listener << arg;
  return arg.code() == code && arg.message().find(words) != absl::string_view::npos;
}

}  // namespace logitd::testing
