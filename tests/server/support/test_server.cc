#include "tests/server/support/test_server.h"

#include <spdlog/spdlog.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "google/protobuf/text_format.h"

namespace logitd::testing {

app::Backends FakeBackends(Gate& gate) {
  spdlog::set_level(spdlog::level::off);
  app::Backends backends;
  backends.push_back(std::make_unique<FakeBackend>(gate));
  return backends;
}

TestServer::TestServer(app::ServerOptions options) {
  if (options.listen == app::ServerOptions().listen) options.listen = "127.0.0.1:0";
  options.admin_listen = "";
  server_ = app::Server::Start(options, FakeBackends(gate_)).value();
  gate_.ForgetArrivals();  // Those of the warm-up.
}

void ParseInto(const std::string& text, google::protobuf::Message& message) {
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
}

TempFolder::TempFolder() : path_(::testing::TempDir() + "logitd-XXXXXX") {
  EXPECT_NE(mkdtemp(path_.data()), nullptr);
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::string TempFolder::Write(const std::string& name, const std::string& bytes) {
  std::ofstream(Path(name), std::ios::binary) << bytes;
  return Path(name);
}

}  // namespace logitd::testing
