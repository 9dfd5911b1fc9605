#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "logitd/v1/sampler.grpc.pb.h"
#include "tests/bench/call/floors.h"

namespace logitd::bench {
namespace {

Subjects Sending(const std::function<void(const char* data, size_t bytes)>& call) {
  const auto logits = std::make_shared<std::string>(kMostBytes, 'x');
  return [=](const std::string& /*name*/, int64_t rows) -> Subject {
    return {[=] { call(logits->data(), BytesOf(rows)); }};
  };
}

// Reports its port on `socket`, and serves until it is killed.
void Serve(grpc::ServerBuilder& builder, int socket) {
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  WriteAll(socket, &port, sizeof(port));
  server->Wait();
}

std::shared_ptr<grpc::Channel> ConnectTo(const Child& server) {
  int port = 0;
  Check(ReadAll(server.socket(), &port, sizeof(port)), "a server did not start");
  return grpc::CreateChannel("127.0.0.1:" + std::to_string(port),
                             grpc::InsecureChannelCredentials());
}

class StockService final : public v1::SamplerService::Service {
  grpc::Status Sample(grpc::ServerContext* /*context*/, const v1::SampleRequest* /*request*/,
                      v1::SampleResponse* /*reply*/) override {
    return grpc::Status::OK;
  }
};

// Serves one stream.
class RawService final : public grpc::CallbackGenericService,
                         public grpc::ServerGenericBidiReactor {
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    StartRead(&request_);
    return this;
  }

  void OnReadDone(bool ok) override {
    std::vector<grpc::Slice> slices;
    if (!ok || !request_.Dump(&slices).ok()) return;
    auto next = staging_.begin();
    for (const grpc::Slice& slice : slices) next = std::copy(slice.begin(), slice.end(), next);
    StartWrite(&reply_);
  }

  void OnWriteDone(bool /*ok*/) override { StartRead(&request_); }
  void OnDone() override {}

  std::vector<uint8_t> staging_ = std::vector<uint8_t>(kMostBytes);
  grpc::ByteBuffer request_;
  grpc::Slice token_{std::string("1234")};
  grpc::ByteBuffer reply_{&token_, 1};
};

local::Descriptor WithoutDelay(int socket) {
  const int on = 1;
  Check(setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0, "no socket");
  return local::Descriptor(socket);
}

}  // namespace

// Each has a process to itself, so what it needs can be static.

Subjects StockGrpc() {
  static const Child server([](int socket) {
    StockService service;
    Serve(grpc::ServerBuilder().RegisterService(&service), socket);
  });
  static v1::SamplerService::Stub stub(ConnectTo(server));
  return Sending([=](const char* data, size_t bytes) {
    v1::SampleRequest request;
    request.mutable_logits()->set_raw(data, bytes);
    grpc::ClientContext context;
    v1::SampleResponse reply;
    Check(stub.Sample(&context, request, &reply).ok(), "a stock call failed");
  });
}

Subjects RawGrpc() {
  static const Child server([](int socket) {
    RawService service;
    Serve(grpc::ServerBuilder().RegisterCallbackGenericService(&service), socket);
  });
  static grpc::GenericStub stub(ConnectTo(server));
  static grpc::CompletionQueue queue;
  static grpc::ClientContext context;
  static const std::string method = "/raw/Stream";
  static const auto stream = stub.PrepareCall(&context, method, &queue);
  const auto await = [] {
    void* tag = nullptr;
    bool ok = false;
    Check(queue.Next(&tag, &ok) && ok, "a raw call failed");
  };
  stream->StartCall(&queue);
  await();
  return Sending([=](const char* data, size_t bytes) {
    const grpc::Slice slice(data, bytes, grpc::Slice::STATIC_SLICE);
    grpc::ByteBuffer reply;
    stream->Write({&slice, 1}, &queue);
    stream->Read(&reply, &queue);
    await();
    await();
  });
}

Subjects PlainSocket() {
  const local::Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  Check(bind(listener.get(), name, size) == 0 && listen(listener.get(), 1) == 0 &&
            getsockname(listener.get(), name, &size) == 0,
        "cannot listen");
  static const Child server([&](int /*socket*/) {
    const local::Descriptor peer = WithoutDelay(accept(listener.get(), nullptr, nullptr));
    std::string staging(kMostBytes, '\0');
    for (size_t bytes = 0; ReadAll(peer.get(), &bytes, sizeof(bytes)) &&
                           ReadAll(peer.get(), staging.data(), bytes);) {
      WriteAll(peer.get(), &bytes, sizeof(bytes));
    }
  });
  static const local::Descriptor peer = WithoutDelay(socket(AF_INET, SOCK_STREAM, 0));
  Check(connect(peer.get(), name, size) == 0, "cannot connect");
  return Sending([=](const char* data, size_t bytes) {
    send(peer.get(), &bytes, sizeof(bytes), MSG_MORE);
    WriteAll(peer.get(), data, bytes);
    Check(ReadAll(peer.get(), &bytes, sizeof(bytes)), "the socket's server is gone");
  });
}

}  // namespace logitd::bench
