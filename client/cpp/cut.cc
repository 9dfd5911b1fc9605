#include "client/cpp/cut.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/wire/decode.h"
#include "proto/wire/demand.h"

namespace logitd::client {
namespace {

// More than the fields around a tensor's data take.
constexpr int64_t kTensorFraming = 96;

// OUT_OF_RANGE if the piece is too large for one message.
template <typename Request>
absl::Status CheckFits(const Piece<Request>& piece, const wire::Demand& demand,
                       const v1::Limits& limits) {
  const wire::TensorView& logits = piece.logits;
  const int64_t bytes =
      static_cast<int64_t>(piece.request.ByteSizeLong()) + kTensorFraming +
      (piece.region ? logits.Extent() * wire::ElementBytes(logits.dtype) : logits.PackedBytes());
  if (bytes > limits.max_message_bytes()) {
    return absl::OutOfRangeError(absl::StrCat("the request's size is ", bytes,
                                              ", but max_message_bytes is ",
                                              limits.max_message_bytes()));
  }
  return wire::CheckDemand(demand, limits);
}

int64_t RowsOrChains(const auto& call) { return call.logits.rows; }
int64_t RowsOrChains(const LogitdTopKCall& call) { return call.scores.rows; }
int64_t RowsOrChains(const LogitdVerifyCall& call) { return call.chains; }

}  // namespace

template <typename Request>
absl::Status Cut(Piece<Request> piece, const v1::Limits& limits, int64_t wanted_bytes,
                 std::vector<Piece<Request>>& pieces) {
  if (piece.logits.columns > limits.max_columns()) {
    return absl::InvalidArgumentError(absl::StrCat(wire::kLogitsField<Request>, " has ",
                                                   piece.logits.columns, " columns; the limit is ",
                                                   limits.max_columns()));
  }
  const auto decoded = wire::Decode(piece.request, piece.logits, piece.region);
  if (!decoded.ok()) return decoded.status();
  absl::Status fits = CheckFits(piece, wire::DemandOf(*decoded, wire::Form::kRaw), limits);
  // Each piece repeats what its rows share, so halving pays only while logits are most of it.
  const int64_t bytes = piece.logits.PackedBytes();
  const bool is_bulky = bytes > wanted_bytes && RowsOrChains(decoded->call) > 1 &&
                        bytes > static_cast<int64_t>(piece.request.ByteSizeLong());
  if (fits.ok() && !is_bulky) {
    pieces.push_back(std::move(piece));
    return fits;
  }
  auto halves = Halve(std::move(piece), decoded->call);
  if (absl::IsOutOfRange(halves.status())) {
    return absl::OutOfRangeError(
        absl::StrCat("even one row or chain is too large: ", fits.message()));
  }
  if (!halves.ok()) return halves.status();
  for (auto& half : *halves) {
    absl::Status status = Cut(std::move(half), limits, wanted_bytes, pieces);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

template absl::Status Cut(Piece<v1::SampleRequest>, const v1::Limits&, int64_t,
                          std::vector<Piece<v1::SampleRequest>>&);
template absl::Status Cut(Piece<v1::FilterRequest>, const v1::Limits&, int64_t,
                          std::vector<Piece<v1::FilterRequest>>&);
template absl::Status Cut(Piece<v1::TopKRequest>, const v1::Limits&, int64_t,
                          std::vector<Piece<v1::TopKRequest>>&);
template absl::Status Cut(Piece<v1::VerifyRequest>, const v1::Limits&, int64_t,
                          std::vector<Piece<v1::VerifyRequest>>&);

}  // namespace logitd::client
