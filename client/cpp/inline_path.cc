#include "client/cpp/inline_path.h"

#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/wire/inline.h"
#include "proto/wire/status.h"

namespace logitd::client {
namespace {

// A stream stays with one replica, so it is renewed for the load balancer to choose again.
constexpr absl::Duration kStreamLife = absl::Seconds(2);
// Strided rows shorter than this are cheaper to copy than to send one by one.
constexpr int64_t kLeastSliceBytes = 4096;
// What one stream may have sent and not had answered, unless it is a single message.
constexpr int64_t kWindowBytes = int64_t{8} << 20;

// By their operation's field in StreamRequest.
constexpr std::array kMethods = {"", "", "Sample", "Filter", "TopK", "Verify"};

std::string PathOf(const char* method) {
  return absl::StrCat("/logitd.v1.SamplerService/", method);
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  return wire::FromGrpc(
      grpc::SerializationTraits<google::protobuf::Message>::Deserialize(&bytes, &message));
}

// Lends the caller's memory to gRPC, which may still be writing it out when a call has failed.
class Loan {
 public:
  grpc::Slice Lend(const char* data, size_t size) {
    auto* promise = new std::promise<void>;
    returned_.push_back(promise->get_future());
    return {
        const_cast<char*>(data), size,
        [](void* lent) {
          std::unique_ptr<std::promise<void>>(static_cast<std::promise<void>*>(lent))->set_value();
        },
        promise};
  }

  void AwaitReturn() {
    for (const std::future<void>& returned : returned_) returned.wait();
  }

 private:
  std::vector<std::future<void>> returned_;
};

// The operation's request; with an ID, the StreamRequest around it.
grpc::ByteBuffer Encode(const Parcel& parcel, std::optional<uint64_t> id, Loan& loan) {
  const wire::TensorView& logits = parcel.logits;
  const std::string header = wire::LogitsHeader(logits);
  std::string envelope;
  if (id) {
    v1::StreamRequest request;
    request.set_id(*id);
    envelope = request.SerializeAsString() +
               wire::FieldHeader(parcel.operation,
                                 parcel.request.size() + header.size() + logits.PackedBytes());
  }
  std::vector<grpc::Slice> slices = {absl::StrCat(envelope, parcel.request, header)};
  const int64_t width = wire::ElementBytes(logits.dtype);
  const int64_t row_bytes = logits.columns * width;
  const bool has_gaps = logits.rows > 1 && logits.row_stride != logits.columns;
  if ((has_gaps ? row_bytes : logits.PackedBytes()) < kLeastSliceBytes) {
    slices.emplace_back(wire::Pack(logits).raw());
  } else if (has_gaps) {
    const grpc::Slice all = loan.Lend(logits.data, logits.Extent() * width);
    for (int64_t row = 0; row < logits.rows; ++row) {
      const int64_t start = row * logits.row_stride * width;
      slices.push_back(all.sub(start, start + row_bytes));
    }
  } else {
    slices.push_back(loan.Lend(logits.data, logits.PackedBytes()));
  }
  return {slices.data(), slices.size()};
}

absl::Status CallUnary(const std::shared_ptr<grpc::Channel>& channel, const char* method,
                       const grpc::ByteBuffer& request, absl::Time deadline,
                       google::protobuf::Message& reply) {
  const std::string path = PathOf(method);
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(deadline));
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(&context, path, request, &queue);
  grpc::ByteBuffer bytes;
  grpc::Status status;
  call->StartCall();
  call->Finish(&bytes, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return status.ok() ? Parse(bytes, reply) : wire::FromGrpc(status);
}

}  // namespace

absl::Status StatusOf(const v1::StreamError& error) {
  const auto code = static_cast<absl::StatusCode>(error.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, error.message()};
}

absl::StatusOr<v1::StreamResponse> Outcome(v1::StreamResponse reply) {
  if (reply.has_error()) return StatusOf(reply.error());
  return reply;
}

class InlinePath::Stream {
 public:
  explicit Stream(const std::shared_ptr<grpc::Channel>& channel)
      : call_(grpc::GenericStub(channel).PrepareCall(&context_, path_, &queue_)) {
    call_->StartCall(&writing_);
  }

  ~Stream() {
    context_.TryCancel();
    End().IgnoreError();
  }

  [[nodiscard]] bool IsOld() const { return absl::Now() > expiry_; }

  // Writes the parcels while it reads their replies. After a failure the stream is of no more use.
  absl::Status Exchange(std::span<Parcel> parcels, absl::Time deadline, Loan& loan) {
    const uint64_t first_id = last_id_ + 1;
    size_t written = 0;
    size_t answered = 0;
    int64_t unanswered_bytes = 0;
    while (answered < parcels.size() || writing_) {
      if (!writing_ && written < parcels.size() && unanswered_bytes < kWindowBytes) {
        writing_ = true;
        unanswered_bytes += parcels[written].logits.PackedBytes();
        call_->Write(Encode(parcels[written++], ++last_id_, loan), &writing_);
      }
      if (!reading_ && answered < written) {
        reading_ = true;
        call_->Read(&incoming_, &reading_);
      }
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(deadline)) !=
          grpc::CompletionQueue::GOT_EVENT) {
        return absl::DeadlineExceededError("Deadline Exceeded");
      }
      *static_cast<bool*>(tag) = false;
      if (!ok) return End();
      if (tag != &reading_) continue;
      v1::StreamResponse reply;
      if (absl::Status parsed = Parse(incoming_, reply); !parsed.ok()) return parsed;
      const uint64_t index = reply.id() - first_id;
      if (index >= written) {
        return reply.has_error() ? Outcome(reply).status()
                                 : absl::InternalError("a reply answers no request");
      }
      parcels[index].reply = Outcome(std::move(reply));
      unanswered_bytes -= parcels[index].logits.PackedBytes();
      ++answered;
    }
    return absl::OkStatus();
  }

 private:
  // Why the stream has ended. It must be broken or cancelled.
  absl::Status End() {
    if (std::exchange(ended_, true)) return absl::OkStatus();
    void* tag = nullptr;
    for (bool ok = true; writing_ || reading_ || ok;) {
      // The status comes only after every message.
      if (!writing_ && !reading_) {
        reading_ = true;
        call_->Read(&incoming_, &reading_);
      }
      queue_.Next(&tag, &ok);
      *static_cast<bool*>(tag) = false;
    }
    grpc::Status status;
    bool ok = false;
    call_->Finish(&status, &status);
    queue_.Next(&tag, &ok);
    return status.ok() ? absl::UnavailableError("the stream has ended") : wire::FromGrpc(status);
  }

  const std::string path_ = PathOf("Stream");
  const absl::Time expiry_ = absl::Now() + kStreamLife;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::ByteBuffer incoming_;
  uint64_t last_id_ = 0;
  // Their addresses are the operations' tags. The start counts as a write.
  bool writing_ = true;
  bool reading_ = false;
  bool ended_ = false;
};

InlinePath::InlinePath(const std::string& target, const ClientOptions& options)
    : destination_(Resolve(target, options)),
      unary_(destination_.ok() ? NewChannel(*destination_, Use::kUnary) : nullptr),
      connections_(std::max(options.connections, 1)) {}

InlinePath::~InlinePath() = default;

absl::StatusOr<v1::GetInfoResponse> InlinePath::GetInfo(absl::Time deadline) const {
  if (!destination_.ok()) return destination_.status();
  const grpc::Slice empty;
  v1::GetInfoResponse info;
  absl::Status status = CallUnary(unary_, "GetInfo", {&empty, 1}, deadline, info);
  if (!status.ok()) return status;
  return info;
}

void InlinePath::Send(std::span<Parcel> parcels, absl::Time deadline) {
  // A socket copies on the thread that writes to it, so each connection gets one.
  std::vector<std::future<void>> helpers;
  for (size_t ways = std::min(parcels.size(), connections_.size()); ways > 1; --ways) {
    const size_t share = parcels.size() / ways;
    helpers.push_back(std::async(&InlinePath::SendTogether, this, parcels.last(share), deadline));
    parcels = parcels.first(parcels.size() - share);
  }
  SendTogether(parcels, deadline);
  for (std::future<void>& helper : helpers) helper.get();
}

void InlinePath::SendTogether(std::span<Parcel> parcels, absl::Time deadline) {
  std::unique_lock lock(mutex_);
  Connection& connection = *std::ranges::min_element(connections_, {}, &Connection::borrowed);
  ++connection.borrowed;
  if (!connection.channel) connection.channel = NewChannel(*destination_, Use::kStreams);
  std::unique_ptr<Stream> stream;
  if (!connection.idle.empty()) {
    stream = std::move(connection.idle.back());
    connection.idle.pop_back();
  }
  lock.unlock();

  if (stream == nullptr || stream->IsOld()) stream = std::make_unique<Stream>(connection.channel);
  Loan loan;
  const absl::Status status = stream->Exchange(parcels, deadline, loan);
  const auto is_unanswered = [](const Parcel& parcel) {
    return absl::IsUnavailable(parcel.reply.status());
  };
  // Once every parcel is answered, the server has all their bytes and gRPC reads them no more.
  if (!status.ok() || std::ranges::any_of(parcels, is_unanswered)) {
    stream.reset();
    loan.AwaitReturn();
  }
  lock.lock();
  --connection.borrowed;
  if (stream != nullptr) connection.idle.push_back(std::move(stream));
  lock.unlock();

  for (Parcel& parcel : parcels) {
    if (!is_unanswered(parcel)) continue;
    if (status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status)) {
      SendUnary(parcel, deadline);
    } else {
      parcel.reply = status;
    }
  }
}

void InlinePath::SendUnary(Parcel& parcel, absl::Time deadline) const {
  v1::StreamResponse reply;
  google::protobuf::Message& result = *reply.GetReflection()->MutableMessage(
      &reply, reply.GetDescriptor()->FindFieldByNumber(parcel.operation));
  Loan loan;
  const absl::Status status = CallUnary(unary_, kMethods[parcel.operation],
                                        Encode(parcel, std::nullopt, loan), deadline, result);
  loan.AwaitReturn();
  if (status.ok()) {
    parcel.reply = std::move(reply);
  } else {
    parcel.reply = status;
  }
}

}  // namespace logitd::client
