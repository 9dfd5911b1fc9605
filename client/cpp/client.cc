#include "logitd/client.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/cut.h"
#include "client/cpp/inline_path.h"
#include "client/cpp/merge.h"
#include "client/cpp/region.h"
#include "proto/wire/decode.h"

namespace logitd {
namespace {

// A batch is cut so that each connection has one piece in transfer while the server samples
// another. Smaller pieces would cost more than they overlap, and larger ones leave the caches.
constexpr int64_t kLeastPieceBytes = int64_t{512} << 10;
constexpr int64_t kMostPieceBytes = int64_t{2} << 20;

// Where an operation lies in the stream's messages.
template <typename Request, typename Reply>
struct Operation {
  int number;
  Request* (v1::StreamRequest::*request)();
  Reply* (v1::StreamResponse::*reply)();
};

template <typename Request, typename Reply>
Operation(int, Request* (v1::StreamRequest::*)(), Reply* (v1::StreamResponse::*)())
    -> Operation<Request, Reply>;

using In = v1::StreamRequest;
using Out = v1::StreamResponse;
constexpr Operation kSample{In::kSampleFieldNumber, &In::mutable_sample, &Out::mutable_sample};
constexpr Operation kFilter{In::kFilterFieldNumber, &In::mutable_filter, &Out::mutable_filter};
constexpr Operation kTopK{In::kTopKFieldNumber, &In::mutable_top_k, &Out::mutable_top_k};
constexpr Operation kVerify{In::kVerifyFieldNumber, &In::mutable_verify, &Out::mutable_verify};

bool Covers(const v1::CounterParameter& parameter, int row) {
  return parameter.has_value() || (row < parameter.rows_size() &&
                                   (row >= parameter.present_size() || parameter.present(row)));
}

absl::Status PrepareSeeding(v1::Seeding& seeding) {
  const int rows = std::max({1, seeding.seed().rows_size(), seeding.offset().rows_size()});
  for (int row = 0; row < rows; ++row) {
    if (Covers(seeding.seed(), row) && !Covers(seeding.offset(), row)) {
      return absl::InvalidArgumentError(
          "a seed needs an offset, or every step would get the same noise: pass the decoding "
          "step, or 0 for a single draw");
    }
  }
  wire::FixSeed(seeding);
  return absl::OkStatus();
}

wire::TensorView UncheckedView(const Logits& logits) {
  return {.data = static_cast<const char*>(logits.data),
          .dtype = logits.dtype,
          .rows = logits.rows,
          .columns = logits.columns,
          .row_stride = logits.row_stride.value_or(logits.columns),
          .is_matrix = true};
}

absl::StatusOr<wire::TensorView> ViewOf(const Logits& logits) {
  const wire::TensorView view = UncheckedView(logits);
  if ((view.data == nullptr && view.rows > 0) || view.rows < 0 || view.columns < 1 ||
      view.row_stride < 0) {
    return absl::InvalidArgumentError("logits need data, columns, and rows and a row_stride >= 0");
  }
  return view;
}

// Turns the addresses that InBuffer wrote into offsets within the logits' region.
template <typename Request>
absl::Status PlaceInRegion(Request& request, const client::Region* region) {
  absl::Status status;
  const auto place = [&](v1::Tensor* tensor, const char* field) {
    const uint64_t start = region != nullptr ? reinterpret_cast<uintptr_t>(region->data()) : 0;
    const uint64_t offset = tensor->region().offset() - start;
    tensor->mutable_region()->set_offset(offset);
    if (region != nullptr && offset < region->size()) return;
    status = absl::InvalidArgumentError(absl::StrCat(field, " is not in the logits' buffer"));
  };
  if constexpr (requires { request.shaping(); }) {
    if (request.shaping().bitmask().words().has_region()) {
      place(request.mutable_shaping()->mutable_bitmask()->mutable_words(), "bitmask");
    }
    if (request.shaping().prompt_mask().words().has_region()) {
      place(request.mutable_shaping()->mutable_prompt_mask()->mutable_words(), "prompt_mask");
    }
  }
  if constexpr (requires { request.draft_probs(); }) {
    if (request.draft_probs().has_region()) place(request.mutable_draft_probs(), "draft_probs");
  }
  return status;
}

template <typename Reply, typename Request>
auto MergerFor(const Request& request) {
  if constexpr (std::is_same_v<Request, v1::TopKRequest>) {
    return [fill = request.has_fill() ? request.fill() : -1, lowest = request.lowest_first()](
               const std::vector<Reply>& parts) { return client::Merge(parts, fill, lowest); };
  } else {
    return [](const std::vector<Reply>& parts) { return client::Merge(parts); };
  }
}

absl::Status CheckFitsBuffer(size_t bytes, size_t size) {
  if (bytes <= size) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(bytes, " bytes pass the buffer's ", size));
}

}  // namespace

class Client::Connection {
 public:
  Connection(const std::string& target, const ClientOptions& options) : path_(target, options) {}

  [[nodiscard]] const client::InlinePath& path() const { return path_; }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Run(Operation<Request, Reply> operation, Request request,
                            const CallOptions& options) {
    v1::Tensor logits;
    logits.Swap(&wire::LogitsOf(request));
    return Run(operation, wire::View(logits, wire::kLogitsField<Request>), std::move(request),
               options);
  }

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Run(Operation<Request, Reply> operation,
                            const absl::StatusOr<wire::TensorView>& logits, Request request,
                            const CallOptions& options) {
    const absl::Time deadline = absl::Now() + options.timeout;
    if (!logits.ok()) return logits.status();
    if (wire::LogitsOf(request).data_case() != v1::Tensor::DATA_NOT_SET) {
      return absl::InvalidArgumentError("logits are given both in the request and beside it");
    }
    if constexpr (requires { request.seeding(); }) {
      if (auto status = PrepareSeeding(*request.mutable_seeding()); !status.ok()) return status;
    }
    const absl::StatusOr<v1::Limits> limits = Limits(deadline);
    if (!limits.ok()) return limits.status();

    const std::shared_ptr<client::Region> region = RegionAt(logits->data);
    if (absl::Status status = PlaceInRegion(request, region.get()); !status.ok()) return status;
    const int64_t bytes = logits->PackedBytes();
    const int64_t wanted_bytes = region != nullptr ? bytes
                                                   : std::clamp(bytes / (2 * path_.connections()),
                                                                kLeastPieceBytes, kMostPieceBytes);
    const auto merge = MergerFor<Reply>(request);
    std::vector<client::Piece<Request>> pieces;
    client::Piece<Request> whole = {std::move(request), *logits};
    if (region != nullptr) whole.region = {region->data(), region->size()};
    absl::Status status = client::Cut(std::move(whole), *limits, wanted_bytes, pieces);
    if (status.ok() && region != nullptr) status = region->AwaitWrites(options.cuda_stream);
    if (!status.ok()) return status;

    std::vector<Reply> parts;
    status = region != nullptr ? SendShared(operation, pieces, *region, deadline, parts)
                               : SendInline(operation, pieces, deadline, parts);
    // The server may have been replaced by one with lower limits.
    if (absl::IsOutOfRange(status) || absl::IsResourceExhausted(status)) {
      const std::lock_guard lock(mutex_);
      limits_.reset();
    }
    if (!status.ok()) return status;
    Reply reply = parts.size() == 1 ? std::move(parts.front()) : merge(parts);
    if (!options.allow_failed_rows) status = CheckRows(reply);
    if (!status.ok()) return status;
    return reply;
  }

  absl::StatusOr<std::shared_ptr<client::Region>> NewRegion(size_t bytes, BufferKind kind,
                                                            absl::Time deadline) {
    const absl::StatusOr<v1::GetInfoResponse> info = path_.GetInfo(deadline);
    if (!info.ok()) return info.status();
    auto region = client::Region::Open(info->region_socket(), bytes, kind, deadline);
    if (!region.ok()) return region;
    const std::lock_guard lock(mutex_);
    limits_ = info->limits();
    std::erase_if(regions_, [](const auto& entry) { return entry.second.expired(); });
    regions_[(*region)->data()] = *region;
    return region;
  }

 private:
  template <typename Request, typename Reply>
  absl::Status SendInline(Operation<Request, Reply> operation,
                          std::vector<client::Piece<Request>>& pieces, absl::Time deadline,
                          std::vector<Reply>& parts) {
    std::vector<client::Parcel> parcels;
    parcels.reserve(pieces.size());
    for (client::Piece<Request>& piece : pieces) {
      wire::ClearLogits(piece.request);
      parcels.push_back({operation.number, piece.request.SerializeAsString(), piece.logits});
    }
    path_.Send(parcels, deadline);
    for (client::Parcel& parcel : parcels) {
      if (!parcel.reply.ok()) return parcel.reply.status();
      parts.push_back(std::move(*(*parcel.reply.*operation.reply)()));
    }
    return absl::OkStatus();
  }

  template <typename Request, typename Reply>
  static absl::Status SendShared(Operation<Request, Reply> operation,
                                 std::vector<client::Piece<Request>>& pieces,
                                 client::Region& region, absl::Time deadline,
                                 std::vector<Reply>& parts) {
    for (client::Piece<Request>& piece : pieces) {
      wire::LogitsOf(piece.request) =
          wire::InRegion(piece.logits, piece.logits.data - region.data());
      v1::StreamRequest envelope;
      *(envelope.*operation.request)() = std::move(piece.request);
      absl::StatusOr<v1::StreamResponse> reply =
          region.Exchange(envelope, piece.logits.PackedBytes(), deadline);
      if (!reply.ok()) return reply.status();
      parts.push_back(std::move(*(*reply.*operation.reply)()));
    }
    return absl::OkStatus();
  }

  std::shared_ptr<client::Region> RegionAt(const char* address) {
    std::unique_lock lock(mutex_);
    const auto found = regions_.lower_bound(address);
    std::shared_ptr<client::Region> region =
        found == regions_.end() ? nullptr : found->second.lock();
    lock.unlock();
    if (region == nullptr || std::greater_equal()(address, region->data() + region->size())) {
      return nullptr;
    }
    return region;
  }

  absl::StatusOr<v1::Limits> Limits(absl::Time deadline) {
    if (const std::lock_guard lock(mutex_); limits_) return *limits_;
    const auto info = path_.GetInfo(deadline);
    if (!info.ok()) return info.status();
    const std::lock_guard lock(mutex_);
    return limits_.emplace(info->limits());
  }

  client::InlinePath path_;
  std::mutex mutex_;
  std::optional<v1::Limits> limits_;
  // By where they start, the highest first.
  std::map<const char*, std::weak_ptr<client::Region>, std::greater<>> regions_;
};

void* Buffer::data() const { return region_->data(); }

size_t Buffer::size() const { return region_->size(); }

absl::Status Buffer::Write(const void* from, size_t bytes) const {
  const absl::Status fits = CheckFitsBuffer(bytes, size());
  return fits.ok() ? region_->Copy(data(), from, bytes) : fits;
}

absl::Status Buffer::Read(void* to, size_t bytes) const {
  const absl::Status fits = CheckFitsBuffer(bytes, size());
  return fits.ok() ? region_->Copy(to, data(), bytes) : fits;
}

v1::Tensor InBuffer(const Logits& rows) {
  return wire::InRegion(UncheckedView(rows), reinterpret_cast<uintptr_t>(rows.data));
}

Client::Client(const std::string& target, const ClientOptions& options)
    : connection_(std::make_unique<Connection>(target, options)) {}
Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

absl::StatusOr<v1::SampleResponse> Client::Sample(const Logits& logits, v1::SampleRequest request,
                                                  const CallOptions& options) const {
  return connection_->Run(kSample, ViewOf(logits), std::move(request), options);
}

absl::StatusOr<v1::FilterResponse> Client::Filter(const Logits& logits, v1::FilterRequest request,
                                                  const CallOptions& options) const {
  return connection_->Run(kFilter, ViewOf(logits), std::move(request), options);
}

absl::StatusOr<v1::TopKResponse> Client::TopK(const Logits& scores, v1::TopKRequest request,
                                              const CallOptions& options) const {
  return connection_->Run(kTopK, ViewOf(scores), std::move(request), options);
}

absl::StatusOr<v1::VerifyResponse> Client::Verify(const Logits& logits, v1::VerifyRequest request,
                                                  const CallOptions& options) const {
  return connection_->Run(kVerify, ViewOf(logits), std::move(request), options);
}

absl::StatusOr<v1::SampleResponse> Client::Send(v1::SampleRequest request,
                                                const CallOptions& options) const {
  return connection_->Run(kSample, std::move(request), options);
}

absl::StatusOr<v1::FilterResponse> Client::Send(v1::FilterRequest request,
                                                const CallOptions& options) const {
  return connection_->Run(kFilter, std::move(request), options);
}

absl::StatusOr<v1::TopKResponse> Client::Send(v1::TopKRequest request,
                                              const CallOptions& options) const {
  return connection_->Run(kTopK, std::move(request), options);
}

absl::StatusOr<v1::VerifyResponse> Client::Send(v1::VerifyRequest request,
                                                const CallOptions& options) const {
  return connection_->Run(kVerify, std::move(request), options);
}

absl::StatusOr<Buffer> Client::NewBuffer(size_t bytes, BufferKind kind,
                                         const CallOptions& options) const {
  auto region = connection_->NewRegion(bytes, kind, absl::Now() + options.timeout);
  if (!region.ok()) return region.status();
  return Buffer(std::move(*region));
}

absl::StatusOr<v1::GetInfoResponse> Client::GetInfo(const CallOptions& options) const {
  return connection_->path().GetInfo(absl::Now() + options.timeout);
}

const std::shared_ptr<grpc::Channel>& Client::channel() const {
  return connection_->path().channel();
}

}  // namespace logitd
