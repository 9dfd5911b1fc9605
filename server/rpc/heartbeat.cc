#include "server/rpc/heartbeat.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <chrono>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <string>

namespace logitd::rpc {
namespace {

constexpr std::chrono::milliseconds kPeriod(900);

void Beat(const std::stop_token& stop) {
  // Without credentials, a channel fails each call at once.
  grpc::GenericStub nowhere(grpc::CreateChannel("nowhere", nullptr));
  const std::string method = "/heartbeat";
  std::mutex mutex;
  std::condition_variable_any sleep;
  for (std::unique_lock lock(mutex); !stop.stop_requested();) {
    grpc::ClientContext context;
    const grpc::Slice empty;
    const grpc::ByteBuffer request(&empty, 1);
    grpc::ByteBuffer reply;
    const auto failed = std::make_shared<std::promise<void>>();
    const std::future<void> done = failed->get_future();
    nowhere.UnaryCall(&context, method, {}, &request, &reply,
                      [failed](const grpc::Status& /*status*/) { failed->set_value(); });
    done.wait();
    sleep.wait_for(lock, stop, kPeriod, [] { return false; });
  }
}

}  // namespace

Heartbeat::Heartbeat() : thread_(Beat) {}

}  // namespace logitd::rpc
