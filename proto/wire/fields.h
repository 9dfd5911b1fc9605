// Points the kernels' parameter structs at the fields of a request.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/api/call.h"
#include "logitd/v1/parameters.pb.h"
#include "proto/wire/tensor.h"

namespace logitd::wire {

using Int64s = google::protobuf::RepeatedField<int64_t>;

// Arrays that a call needs in another form than the request has.
using Arrays = std::list<std::vector<int64_t>>;

// What may lie beside the IDs of an IdLists.
enum class Beside { kNothing, kBiases, kCounts };

// Checks what the structs cannot express, chiefly that arrays are as long as they will be read;
// values are left to Validate. The first fault is kept in status(), and a field at fault reads as
// absent, so that a caller can read them all and check once.
class FieldReader {
 public:
  // `rows` is the length of per-row arrays. Results point into the messages, into `arrays`, and
  // into the `region` of the connection that the request came on.
  FieldReader(int64_t rows, Arrays* arrays, std::optional<Elsewhere> region = std::nullopt)
      : rows_(rows), arrays_(arrays), region_(region) {}

  // Each leaves the default in `out` where the message omits the value.
  void Read(const v1::RealParameter& in, absl::string_view field, LogitdReal& out);
  void Read(const v1::IntegerParameter& in, absl::string_view field, LogitdInteger& out);
  void Read(const v1::CounterParameter& in, absl::string_view field, LogitdInteger& out);
  void Read(const v1::FlagParameter& in, absl::string_view field, LogitdInteger& out);
  void Read(const v1::OrderParameter& in, absl::string_view field, LogitdInteger& out);
  void Read(const v1::LogprobModeParameter& in, absl::string_view field, LogitdInteger& out);

  LogitdLists Lists(const v1::IdLists& in, absl::string_view field,
                    Beside beside = Beside::kNothing);
  LogitdBitmask Mask(const v1::Bitmask& in, absl::string_view field, int64_t rows);
  LogitdMatrix Matrix(const TensorView& view, absl::string_view field);
  // A tensor that holds no size or index, and so may lie in the region.
  TensorView Bulk(const v1::Tensor& in, absl::string_view field);

  // Null for an empty array, or for one that is not `size` long.
  LogitdInts Ints(const Int64s& in, absl::string_view field, int64_t size);
  LogitdInts Keep(std::vector<int64_t> values);

  void Fail(absl::string_view field, absl::string_view fault);

  [[nodiscard]] const absl::Status& status() const { return status_; }
  [[nodiscard]] int64_t longest_list() const { return longest_list_; }
  [[nodiscard]] int64_t region_bytes() const { return region_bytes_; }

 private:
  TensorView Tensor(const v1::Tensor& in, absl::string_view field,
                    std::optional<Elsewhere> elsewhere = std::nullopt);
  bool HasSize(int64_t actual, int64_t size, absl::string_view field, absl::string_view part);
  const uint8_t* Present(const google::protobuf::RepeatedField<bool>& in, absl::string_view field);
  template <typename Parameter, typename Out>
  bool ReadValueAndPresence(const Parameter& in, absl::string_view field, Out& out);
  template <typename Parameter>
  void ReadEnum(const Parameter& in, absl::string_view field, LogitdInteger& out);
  void Locate(const v1::IdLists& in, const TensorView& ids, absl::string_view field,
              LogitdLists& out);
  LogitdInts EndToEnd(const Int64s& lengths, int64_t size, absl::string_view field);

  int64_t rows_;
  Arrays* arrays_;
  std::optional<Elsewhere> region_;
  int64_t longest_list_ = 0;
  int64_t region_bytes_ = 0;
  absl::Status status_;
};

}  // namespace logitd::wire
