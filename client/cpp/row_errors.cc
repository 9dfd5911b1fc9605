#include <string>
#include <type_traits>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "logitd/client.h"

namespace logitd {
namespace {

constexpr int kRowsNamed = 5;

template <typename Reply>
std::string PayloadName() {
  return absl::StrCat("type.googleapis.com/", Reply::descriptor()->full_name());
}

template <typename Reply>
std::string Cause(const Reply& reply, int row) {
  if (reply.statuses(row) == v1::ROW_STATUS_NAN) return "holds NaN";
  if (reply.statuses(row) == v1::ROW_STATUS_EMPTY) return "allows no token";
  for (const v1::RowFault& fault : reply.faults()) {
    if (fault.row() == row) return absl::StrCat("is invalid (", fault.message(), ")");
  }
  return "is invalid";
}

}  // namespace

template <typename Reply>
absl::Status CheckRows(const Reply& reply) {
  const char* unit = std::is_same_v<Reply, v1::VerifyResponse> ? "chain" : "row";
  int failed = 0;
  std::string causes;
  for (int row = 0; row < reply.statuses_size(); ++row) {
    if (reply.statuses(row) == v1::ROW_STATUS_OK || ++failed > kRowsNamed) continue;
    absl::StrAppend(&causes, failed > 1 ? "; " : "", unit, " ", row, " ", Cause(reply, row));
  }
  if (failed == 0) return absl::OkStatus();
  absl::Status status = absl::FailedPreconditionError(
      absl::StrCat(failed, " of ", reply.statuses_size(), " ", unit, "s failed: ", causes,
                   failed > kRowsNamed ? "; ..." : ""));
  // Protobuf cannot serialize past 2 GiB. ReplyIn then finds nothing, rather than an empty reply.
  if (std::string bytes; reply.SerializeToString(&bytes)) {
    status.SetPayload(PayloadName<Reply>(), absl::Cord(std::move(bytes)));
  }
  return status;
}

template <typename Reply>
std::optional<Reply> ReplyIn(const absl::Status& status) {
  const auto payload = status.GetPayload(PayloadName<Reply>());
  Reply reply;
  if (!payload || !reply.ParseFromString(std::string(*payload))) return std::nullopt;
  return reply;
}

template absl::Status CheckRows(const v1::SampleResponse&);
template absl::Status CheckRows(const v1::FilterResponse&);
template absl::Status CheckRows(const v1::TopKResponse&);
template absl::Status CheckRows(const v1::VerifyResponse&);
template std::optional<v1::SampleResponse> ReplyIn(const absl::Status&);
template std::optional<v1::FilterResponse> ReplyIn(const absl::Status&);
template std::optional<v1::TopKResponse> ReplyIn(const absl::Status&);
template std::optional<v1::VerifyResponse> ReplyIn(const absl::Status&);

}  // namespace logitd
