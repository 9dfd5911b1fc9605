// The copy-free parser against protobuf's own.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>

#include "absl/strings/escaping.h"
#include "tests/server/support/parse_check.h"

namespace logitd::testing {
namespace {

std::string Field(int number, const std::string& contents) {
  return wire::FieldHeader(number, contents.size()) + contents;
}

const std::string kDtype = "\x08\x01";
const std::string kRaw = Field(4, std::string(200, 'x'));
const std::string kLogits = Field(1, kDtype + kRaw);
const std::string kShaping = Field(2, "\x08\x05");

Parsed Unary(const std::string& bytes) { return CompareParsers<v1::SampleRequest>(bytes, 7); }
Parsed Stream(const std::string& bytes) { return CompareParsers<v1::StreamRequest>(bytes, 7); }

TEST(InlineTest, LeavesLogitsInPlaceInAnyOrderOfFields) {
  EXPECT_EQ(Unary(kLogits + kShaping), Parsed::kLeftInPlace);
  EXPECT_EQ(Unary(kShaping + Field(1, kRaw + kDtype) + kShaping), Parsed::kLeftInPlace);
  for (const int operation : {2, 3, 4, 5}) {
    EXPECT_EQ(Stream(Field(operation, kLogits) + "\x08\x07"), Parsed::kLeftInPlace);
  }
}

TEST(InlineTest, RepeatedOccurrencesMergeAsInProtobuf) {
  EXPECT_EQ(Unary(kLogits + Field(1, "\x08\x02")), Parsed::kCopied);
  EXPECT_EQ(Unary(Field(1, kRaw + Field(4, "last"))), Parsed::kCopied);
  EXPECT_EQ(Unary(Field(1, kRaw + Field(5, ""))), Parsed::kCopied);
  EXPECT_EQ(Stream(Field(2, kLogits) + Field(3, kShaping)), Parsed::kCopied);
}

TEST(InlineTest, MalformedBytesAreRefused) {
  for (size_t size = 1; size < kLogits.size(); ++size) {
    EXPECT_EQ(Unary(kLogits.substr(0, size)), Parsed::kRefused);
  }
  EXPECT_EQ(Unary(kLogits + Field(2, "\xff")), Parsed::kRefused);
  EXPECT_EQ(Unary(Field(1, kRaw.substr(0, 50)) + std::string(200, '\x08')), Parsed::kRefused);
}

TEST(InlineTest, TheClientsHeaderIsWhatProtobufWrites) {
  const float values[] = {1, 2, 3, 4, 5, 6};
  const wire::TensorView view = {
      reinterpret_cast<const char*>(values), v1::DATA_TYPE_F32, 2, 3, 3, true};
  v1::SampleRequest request;
  *request.mutable_logits() = wire::Pack(view);
  EXPECT_EQ(wire::LogitsHeader(view) + request.logits().raw(), request.SerializeAsString());
}

// Nested fields of every wire type, most of them on or beside the way to the logits.
class Generator {
 public:
  std::string Message(int depth) {
    std::string bytes;
    const uint32_t way = depth == 0 ? 4 : depth == 1 ? 1 : 2 + Below(4);
    const uint32_t fields = 1 + Below(3);
    const uint32_t place = Below(fields);
    for (uint32_t i = 0; i < fields; ++i) {
      if (i != place) {
        bytes += Other();
      } else {
        bytes += Delimited(way, depth == 0 ? std::string(Below(300), 'x') : Message(depth - 1));
      }
    }
    if (Below(20) == 0) bytes[Below(bytes.size())] = static_cast<char>(Below(256));
    if (Below(40) == 0) bytes.pop_back();
    return bytes;
  }

  uint32_t Below(size_t limit) { return random_() % limit; }

 private:
  // Now and then with more bytes than it needs.
  std::string Varint(uint64_t value) {
    std::string bytes;
    for (uint32_t extra = Below(25) == 0 ? Below(10) : 0; value > 127 || extra-- > 0; value >>= 7) {
      bytes += static_cast<char>(value | 128);
    }
    return bytes + static_cast<char>(value);
  }

  std::string Delimited(uint32_t number, const std::string& contents) {
    return Varint(number << 3 | 2) + Varint(contents.size()) + contents;
  }

  std::string Other() {
    const uint32_t tag = Below(12) << 3;
    switch (Below(10)) {
      case 0:
        return Varint(tag | 1) + "12345678";
      case 1:
        return Varint(tag | 5) + "1234";
      case 2:
        return Varint(tag | 3) + kLogits + Varint(tag | 4);
      case 3:
        return Delimited(tag >> 3, Below(2) == 0 ? kLogits : "");
      default:
        return Varint(tag) + Varint(uint64_t{random_()} << Below(33));
    }
  }

  std::mt19937 random_{1};
};

TEST(InlineTest, AgreesWithProtobufOnRandomMessages) {
  Generator generator;
  std::map<Parsed, int> outcomes;
  for (int i = 0; i < 100'000; ++i) {
    const bool is_envelope = i % 2 == 0;
    const std::string bytes = generator.Message(is_envelope ? 2 : 1);
    const size_t slice_bytes = 1 + generator.Below(64);
    const Parsed outcome = is_envelope ? CompareParsers<v1::StreamRequest>(bytes, slice_bytes)
                                       : CompareParsers<v1::TopKRequest>(bytes, slice_bytes);
    ASSERT_NE(outcome, Parsed::kDiffers) << absl::BytesToHexString(bytes);
    ++outcomes[outcome];
  }
  for (const Parsed outcome : {Parsed::kRefused, Parsed::kCopied, Parsed::kLeftInPlace}) {
    EXPECT_GT(outcomes[outcome], 10'000);
  }
}

}  // namespace
}  // namespace logitd::testing
