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
#include <string>
#include <vector>

#include "logitd/v1/sampler.grpc.pb.h"
#include "tests/bench/call/floors.h"

namespace logitd::bench {
namespace {

Times ForEachBatch(const std::function<void(const char* data, size_t bytes)>& call) {
  const std::string logits(kMostBytes, 'x');
  Times times;
  std::ranges::transform(kBatches, times.begin(), [&](int64_t rows) {
    return Median([&] { call(logits.data(), BytesOf(rows)); });
  });
  return times;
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

Times StockGrpc() {
  const Child server([](int socket) {
    StockService service;
    Serve(grpc::ServerBuilder().RegisterService(&service), socket);
  });
  v1::SamplerService::Stub stub(ConnectTo(server));
  return ForEachBatch([&](const char* data, size_t bytes) {
    v1::SampleRequest request;
    request.mutable_logits()->set_raw(data, bytes);
    grpc::ClientContext context;
    v1::SampleResponse reply;
    Check(stub.Sample(&context, request, &reply).ok(), "a stock call failed");
  });
}

Times RawGrpc() {
  const Child server([](int socket) {
    RawService service;
    Serve(grpc::ServerBuilder().RegisterCallbackGenericService(&service), socket);
  });
  grpc::GenericStub stub(ConnectTo(server));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  const std::string method = "/raw/Stream";
  const auto stream = stub.PrepareCall(&context, method, &queue);
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    Check(queue.Next(&tag, &ok) && ok, "a raw call failed");
  };
  stream->StartCall(&queue);
  await();
  return ForEachBatch([&](const char* data, size_t bytes) {
    const grpc::Slice slice(data, bytes, grpc::Slice::STATIC_SLICE);
    grpc::ByteBuffer reply;
    stream->Write({&slice, 1}, &queue);
    stream->Read(&reply, &queue);
    await();
    await();
  });
}

Times PlainSocket() {
  const local::Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  Check(bind(listener.get(), name, size) == 0 && listen(listener.get(), 1) == 0 &&
            getsockname(listener.get(), name, &size) == 0,
        "cannot listen");
  const Child server([&](int /*socket*/) {
    const local::Descriptor peer = WithoutDelay(accept(listener.get(), nullptr, nullptr));
    std::string staging(kMostBytes, '\0');
    for (size_t bytes = 0; ReadAll(peer.get(), &bytes, sizeof(bytes)) &&
                           ReadAll(peer.get(), staging.data(), bytes);) {
      WriteAll(peer.get(), &bytes, sizeof(bytes));
    }
  });
  const local::Descriptor peer = WithoutDelay(socket(AF_INET, SOCK_STREAM, 0));
  Check(connect(peer.get(), name, size) == 0, "cannot connect");
  return ForEachBatch([&](const char* data, size_t bytes) {
    send(peer.get(), &bytes, sizeof(bytes), MSG_MORE);
    WriteAll(peer.get(), data, bytes);
    Check(ReadAll(peer.get(), &bytes, sizeof(bytes)), "the socket's server is gone");
  });
}

}  // namespace logitd::bench
