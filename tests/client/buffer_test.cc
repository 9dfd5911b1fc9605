// The client's buffers. On a machine with a GPU, these tests also run against it.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <random>
#include <thread>
#include <vector>

#include "logitd/client.h"
#include "proto/wire/tensor.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

constexpr const char* kGreedy = "shaping { top_k { value: 1 } }";
constexpr const char* kSeeded = "seeding { seed { value: 7 } offset { value: 3 } }";

std::vector<float> Noise(size_t size) {
  std::mt19937 random(size);
  std::vector<float> values(size);
  for (float& value : values) value = static_cast<float>(random() % 4096) / 256;
  return values;
}

struct Setting {
  const char* name;
  const char* device;
  BufferKind kind;
};

class BufferTest : public ::testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    auto backends = app::OpenDevices(GetParam().device, 1);
    if (!backends.ok()) GTEST_SKIP() << backends.status();
    server_ =
        app::Server::Start({.listen = "127.0.0.1:0", .admin_listen = ""}, std::move(*backends))
            .value();
    client_.emplace(server_->address());
  }

  Buffer Holding(const std::vector<float>& values) {
    Buffer buffer = client_->NewBuffer(values.size() * sizeof(float), GetParam().kind).value();
    EXPECT_EQ(buffer.Write(values.data(), values.size() * sizeof(float)), absl::OkStatus());
    return buffer;
  }

  std::unique_ptr<app::Server> server_;
  std::optional<Client> client_;
};

INSTANTIATE_TEST_SUITE_P(, BufferTest,
                         ::testing::Values(Setting{"cpu", "cpu", BufferKind::kHost},
                                           Setting{"cuda_host", "cuda", BufferKind::kHost},
                                           Setting{"cuda_gpu", "cuda", BufferKind::kGpu}),
                         [](const auto& info) { return info.param.name; });

TEST_P(BufferTest, EveryOperationGivesWhatTheCpuGivesInline) {
  const std::vector<float> values = Noise(1 + 40 * 50'300);
  const Buffer buffer = Holding(values);
  const TestServer reference;
  const Client cpu(reference.address());
  const auto expect_same = [&]<typename Request>(auto method, const Request& request, int rows) {
    Logits logits = {.data = &values[1], .rows = rows, .columns = 50'257, .row_stride = 50'300};
    const auto call = [&](const Client& client) {
      return (client.*method)(logits, request, {}).value().SerializeAsString();
    };
    const std::string expected = call(cpu);
    EXPECT_TRUE(call(*client_) == expected) << "inline " << request.GetTypeName();
    logits.data = static_cast<const float*>(buffer.data()) + 1;
    EXPECT_TRUE(call(*client_) == expected) << "shared " << request.GetTypeName();
  };
  const std::string shaped = std::string(kSeeded) + "shaping { top_p { value: 0.9 } }";
  for (const int rows : {1, 40}) {
    expect_same(&Client::Sample,
                Parse<v1::SampleRequest>(shaped + "details { logprobs { value: 2 } }"), rows);
    expect_same(&Client::Filter, Parse<v1::FilterRequest>("shaping { top_k { value: 9 } }"), rows);
    expect_same(&Client::TopK, Parse<v1::TopKRequest>("k { value: 100 }"), rows);
  }
  expect_same(&Client::Verify,
              Parse<v1::VerifyRequest>(shaped + "draft_ids { ids { ints { values: [4, 9] } } }"),
              3);
}

TEST_P(BufferTest, MasksAndDraftProbabilitiesNeedNotBeSent) {
  constexpr int kColumns = 6400;
  constexpr int kWords = kColumns / 32;
  std::vector<float> values = Noise(12 * kColumns);
  for (int i = 8 * kColumns; i < 12 * kColumns; ++i) values[i] /= 8 * kColumns;
  const Buffer buffer = Holding(values);
  const TestServer reference;
  const Client cpu(reference.address());
  // Rows 0 to 5 are logits, the bits of 6 and 7 are masks, and 8 to 11 are probabilities.
  const auto part = [&](bool shared, int row, Logits layout) {
    if (shared) {
      layout.data = static_cast<const float*>(buffer.data()) + row * kColumns;
      return InBuffer(layout);
    }
    return wire::Pack({reinterpret_cast<const char*>(&values[row * kColumns]), layout.dtype,
                       layout.rows, layout.columns, layout.row_stride.value_or(kColumns), true});
  };
  const auto verify = [&](bool shared) {
    auto request = Parse<v1::VerifyRequest>(std::string(kSeeded) + R"(
        draft_ids { ids { ints { values: [4, 9, 1, 1] } } lengths: [3, 1] }
        shaping { repetition_penalty { value: 9 } } details { entropy { value: true } logprob_mode { value: LOGPROB_MODE_PROCESSED } })");
    const auto masks = [&](int row, int count) {
      return part(shared, row, {nullptr, v1::DATA_TYPE_I32, count, kWords, kWords + 3});
    };
    *request.mutable_shaping()->mutable_bitmask()->mutable_words() = masks(6, 6);
    *request.mutable_shaping()->mutable_prompt_mask()->mutable_words() = masks(7, 2);
    *request.mutable_draft_probs() = part(shared, 8, {.rows = 4, .columns = kColumns});
    return request;
  };
  Logits logits = {.data = values.data(), .rows = 6, .columns = kColumns};
  const std::string expected = cpu.Verify(logits, verify(false)).value().DebugString();
  EXPECT_THAT(client_->Verify(logits, verify(true)).status(),
              Fails(StatusCode::kInvalidArgument, "not in the logits' buffer"));
  const Buffer other = Holding(values);
  logits.data = other.data();
  EXPECT_THAT(client_->Verify(logits, verify(true)).status(),
              Fails(StatusCode::kInvalidArgument, "not in the logits' buffer"));
  logits.data = buffer.data();
  EXPECT_EQ(client_->Verify(logits, verify(true)).value().DebugString(), expected);
}

TEST_P(BufferTest, CallsThatWaitTogetherKeepTheirOwnMasks) {
  std::vector<std::jthread> callers;
  callers.reserve(24);
  for (int caller = 0; caller < 24; ++caller) {
    callers.emplace_back([this, caller] {
      std::vector<float> values(33);
      values[32] = std::bit_cast<float>(1 << caller);
      const Buffer buffer = Holding(values);
      v1::SampleRequest request;
      *request.mutable_shaping()->mutable_bitmask()->mutable_words() =
          InBuffer({.data = static_cast<float*>(buffer.data()) + 32,
                    .dtype = v1::DATA_TYPE_I32,
                    .columns = 1});
      for (int call = 0; call < 50; ++call) {
        ASSERT_THAT(
            client_->Sample({.data = buffer.data(), .columns = 32}, request).value().token_ids(),
            ElementsAre(caller));
      }
    });
  }
}

TEST_P(BufferTest, OnlyALoneInlineRowIsKeptFromTheGpu) {
  const std::vector<float> values = Noise(50'000);
  const Buffer buffer = Holding(values);
  const auto request = Parse<v1::SampleRequest>(kSeeded);
  EXPECT_EQ(client_->Sample({.data = values.data(), .columns = 50'000}, request)->DebugString(),
            client_->Sample({.data = buffer.data(), .columns = 50'000}, request)->DebugString());
  const v1::GetInfoResponse info = client_->GetInfo().value();
  EXPECT_EQ(info.totals().calls(), 2);
  EXPECT_EQ(info.totals().cpu_calls(), info.backend() == "cuda" ? 1 : 0);
}

TEST_P(BufferTest, OneLargeMessageGivesWhatABufferGives) {
  const std::vector<float> values = Noise(4'000'000);
  const Buffer buffer = Holding(values);
  const auto request = Parse<v1::SampleRequest>(std::string(kSeeded) + "n { value: 64 }");
  EXPECT_EQ(client_->Sample({.data = values.data(), .columns = 4'000'000}, request)->DebugString(),
            client_->Sample({.data = buffer.data(), .columns = 4'000'000}, request)->DebugString());
}

TEST_P(BufferTest, FiltersInPlace) {
  std::vector<float> values = {1, 5, 2, 99, 7, 5, 2, 99};
  const Buffer buffer = Holding(values);
  const auto request = Parse<v1::FilterRequest>(std::string(kGreedy) + "in_place: true");
  Logits logits = {.data = buffer.data(), .rows = 2, .columns = 3, .row_stride = 4};
  EXPECT_FALSE(client_->Filter(logits, request).value().has_logits());
  EXPECT_EQ(buffer.Read(values.data(), 32), absl::OkStatus());
  EXPECT_THAT(values, ElementsAre(-INFINITY, 5, -INFINITY, 99, 7, -INFINITY, -INFINITY, 99));
  logits.data = values.data();
  EXPECT_THAT(client_->Filter(logits, request).status(),
              Fails(StatusCode::kInvalidArgument, "in_place"));
}

TEST_P(BufferTest, ManyCallersReuseTheirBuffersAndNeverGetAStaleAnswer) {
  std::vector<std::jthread> callers;
  callers.reserve(24);
  for (int caller = 0; caller < 24; ++caller) {
    callers.emplace_back([this, caller] {
      std::vector<float> values(5000);
      const Buffer buffer = Holding(values);
      for (int call = 0; call < 100; ++call) {
        const int peak = caller * 100 + call;
        values[peak] = static_cast<float>(call + 1);
        ASSERT_EQ(buffer.Write(values.data(), 20'000), absl::OkStatus());
        const void* data = caller % 4 == 0 ? values.data() : buffer.data();
        const auto reply =
            client_->Sample({.data = data, .columns = 5000}, Parse<v1::SampleRequest>(kGreedy));
        ASSERT_THAT(reply.value().token_ids(), ElementsAre(peak));
      }
    });
  }
}

TEST_P(BufferTest, CallsEndInRangeWhileTheLogitsAreRewritten) {
  constexpr int kColumns = 30'000;
  const std::vector<float> contents[] = {Noise(4 * kColumns), std::vector<float>(4 * kColumns, NAN),
                                         std::vector<float>(4 * kColumns, -INFINITY)};
  const Buffer buffer = Holding(contents[0]);
  const std::jthread scribbler([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) {
      buffer.Write(contents[i % 3].data(), 16 * kColumns).IgnoreError();
    }
  });
  auto request = Parse<v1::SampleRequest>("shaping { top_p { value: 0.9 } }");
  for (int call = 0; call < 100; ++call) {
    if (call == 50) {
      *request.mutable_shaping()->mutable_bitmask()->mutable_words() = InBuffer(
          {.data = buffer.data(), .dtype = v1::DATA_TYPE_I32, .rows = 4, .columns = kColumns / 32});
    }
    const auto reply = client_->Sample({.data = buffer.data(), .rows = 4, .columns = kColumns},
                                       request, {.allow_failed_rows = true});
    EXPECT_THAT(reply.value().token_ids(),
                ::testing::Each(::testing::AllOf(::testing::Ge(-1), ::testing::Lt(kColumns))));
  }
}

TEST_P(BufferTest, RowsPastItsEndAreRefused) {
  const Buffer buffer = Holding({1});
  const auto columns = static_cast<int64_t>(buffer.size() / sizeof(float));
  EXPECT_THAT(client_->Sample({.data = buffer.data(), .rows = 2, .columns = columns}, {}).status(),
              Fails(StatusCode::kInvalidArgument, "pass the region's"));
}

}  // namespace
}  // namespace logitd::testing
