// The shortcut is taken only for a message laid out as every serializer writes it, and only cuts
// the logits out. Protobuf parses the rest, and the whole of any other message, so repeated
// occurrences and malformed bytes mean what they mean there.
#include "proto/wire/inline.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "logitd/v1/sampler.pb.h"

namespace logitd::wire {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// The numbers of the fields that replace one another at one level of the way to the logits.
struct Step {
  uint32_t first;
  uint32_t last;
};

constexpr int kLogitsNumber = v1::SampleRequest::kLogitsFieldNumber;
static_assert(v1::FilterRequest::kLogitsFieldNumber == kLogitsNumber &&
              v1::TopKRequest::kScoresFieldNumber == kLogitsNumber &&
              v1::VerifyRequest::kLogitsFieldNumber == kLogitsNumber);

constexpr std::array<Step, 3> kWay = {
    {{v1::StreamRequest::kSampleFieldNumber, v1::StreamRequest::kVerifyFieldNumber},
     {kLogitsNumber, kLogitsNumber},
     {v1::Tensor::kRawFieldNumber, v1::Tensor::kRegionFieldNumber}}};

class RopeStream final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit RopeStream(const Rope& rope) : rope_(rope) {}

  bool Next(const void** data, int* size) override {
    while (unread_ == 0) {
      if (next_ == rope_.size()) return false;
      unread_ = static_cast<int>(rope_[next_++].size());
    }
    const absl::string_view part = rope_[next_ - 1];
    *data = part.data() + part.size() - unread_;
    *size = unread_;
    position_ += unread_;
    unread_ = 0;
    return true;
  }

  void BackUp(int count) override {
    unread_ += count;
    position_ -= count;
  }

  bool Skip(int count) override {
    const void* data = nullptr;
    for (int size = 0; count > 0; count -= size) {
      if (!Next(&data, &size)) return false;
    }
    BackUp(-count);
    return true;
  }

  [[nodiscard]] int64_t ByteCount() const override { return position_; }

 private:
  const Rope& rope_;
  size_t next_ = 0;
  int unread_ = 0;
  int64_t position_ = 0;
};

// Where a length-delimited field's tag and contents are.
struct Field {
  int number = 0;
  int start = 0;
  int begin = 0;
  int end = 0;
};

// Reads a tag or a length, if it is written in as few bytes as possible.
bool ReadShortest(CodedInputStream& in, uint32_t& value) {
  const int start = in.CurrentPosition();
  uint64_t wide = 0;
  if (!in.ReadVarint64(&wide) || wide > std::numeric_limits<int>::max()) return false;
  value = static_cast<uint32_t>(wide);
  return static_cast<size_t>(in.CurrentPosition() - start) ==
         CodedOutputStream::VarintSize32(value);
}

// Reads a message up to `end`. True if each step of `way` occurs in it exactly once.
bool Follow(CodedInputStream& in, int end, std::span<const Step> way, Field* found) {
  while (in.CurrentPosition() < end) {
    const int start = in.CurrentPosition();
    uint32_t tag = 0;
    if (!ReadShortest(in, tag)) return false;
    const bool on_way = tag >> 3 >= way[0].first && tag >> 3 <= way[0].last;
    if (on_way && (found->number != 0 || (tag & 7) != kDelimited)) return false;
    uint32_t size = 0;
    switch (uint64_t ignored = 0; tag & 7) {
      case kVarint:
        if (!in.ReadVarint64(&ignored)) return false;
        break;
      case kFixed64:
        size = 8;
        break;
      case kFixed32:
        size = 4;
        break;
      case kDelimited:
        if (!ReadShortest(in, size)) return false;
        break;
      default:
        return false;
    }
    const int begin = in.CurrentPosition();
    if (static_cast<int>(size) > end - begin) return false;
    if (on_way) *found = {static_cast<int>(tag >> 3), start, begin, begin + static_cast<int>(size)};
    const bool read = on_way && way.size() > 1 ? Follow(in, found->end, way.subspan(1), found + 1)
                                               : in.Skip(static_cast<int>(size));
    if (!read) return false;
  }
  return found->number != 0;
}

void AppendRange(const Rope& from, size_t begin, size_t end, Rope& to) {
  size_t at = 0;
  for (auto part = from.begin(); part != from.end() && at < end; at += part++->size()) {
    const size_t first = std::max(begin, at);
    const size_t last = std::min(end, at + part->size());
    if (first < last) to.push_back(part->substr(first - at, last - first));
  }
}

bool Parse(const Rope& bytes, google::protobuf::Message& message) {
  RopeStream stream(bytes);
  return message.ParseFromZeroCopyStream(&stream);
}

}  // namespace

bool ParseAroundLogits(const Rope& bytes, google::protobuf::Message& message,
                       std::optional<Rope>& raw) {
  raw.reset();
  size_t size = 0;
  for (const absl::string_view part : bytes) size += part.size();
  // Protobuf keeps a margin below 2 GiB that differs between its releases.
  if (size > size_t{3} << 29) return Parse(bytes, message);

  const bool is_envelope = message.GetDescriptor() == v1::StreamRequest::descriptor();
  const std::span<const Step> way = std::span(kWay).subspan(is_envelope ? 0 : 1);
  std::array<Field, kWay.size()> fields;
  const Field& data = fields[way.size() - 1];
  RopeStream stream(bytes);
  if (CodedInputStream in(&stream); !Follow(in, static_cast<int>(size), way, fields.data()) ||
                                    data.number != v1::Tensor::kRawFieldNumber) {
    return Parse(bytes, message);
  }

  std::array<std::string, kWay.size()> headers;
  size_t removed = data.end - data.begin;
  for (size_t level = way.size(); level-- > 0;) {
    const Field& field = fields[level];
    headers[level] = FieldHeader(field.number, field.end - field.begin - removed);
    removed += field.begin - field.start - headers[level].size();
  }
  Rope rest;
  for (size_t level = 0; level < way.size(); ++level) {
    AppendRange(bytes, level == 0 ? 0 : fields[level - 1].begin, fields[level].start, rest);
    rest.emplace_back(headers[level]);
  }
  AppendRange(bytes, data.end, size, rest);
  if (!Parse(rest, message)) return false;
  AppendRange(bytes, data.begin, data.end, raw.emplace());
  return true;
}

std::string FieldHeader(int number, size_t bytes) {
  std::array<uint8_t, 15> header;
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kDelimited, header.data());
  return {header.data(), CodedOutputStream::WriteVarint64ToArray(bytes, end)};
}

std::string LogitsHeader(const TensorView& logits) {
  const size_t bytes = logits.PackedBytes();
  const std::string tensor = Shaped(logits, logits.dtype).SerializeAsString() +
                             FieldHeader(v1::Tensor::kRawFieldNumber, bytes);
  return FieldHeader(kLogitsNumber, tensor.size() + bytes) + tensor;
}

}  // namespace logitd::wire
