// A batch gives the same reply from a server that takes it whole and from one that forces a split.
#include <gmock/gmock.h>

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "google/protobuf/util/message_differencer.h"
#include "logitd/client.h"
#include "proto/wire/tensor.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

constexpr int kColumns = 1000;

// Fills every field of a request at random, with a few invalid rows among the valid ones.
class RandomRequests {
 public:
  explicit RandomRequests(int seed) : random_(seed) {}

  v1::SampleRequest Sample() {
    v1::SampleRequest request;
    const int rows = Between(20, 60);
    *request.mutable_logits() = Floats(rows, kColumns);
    FillShaping(*request.mutable_shaping(), rows, rows);
    FillDraws(request, rows);
    Fill(*request.mutable_n(), rows, 1, 4);
    return request;
  }

  v1::FilterRequest Filter() {
    v1::FilterRequest request;
    const int rows = Between(20, 60);
    *request.mutable_logits() = Floats(rows, kColumns);
    FillShaping(*request.mutable_shaping(), rows, rows);
    request.set_values(OneIn(2) ? v1::FILTER_VALUES_ORIGINAL : v1::FILTER_VALUES_PROCESSED);
    return request;
  }

  v1::TopKRequest TopK() {
    v1::TopKRequest request;
    int rows = 0;
    const bool repeats = OneIn(2);
    while (rows < 40) {
      request.add_lengths(OneIn(20) ? -1 : Between(0, kColumns));
      if (repeats) request.add_repeats(Between(0, 9));
      rows += repeats ? static_cast<int>(*request.repeats().rbegin()) : 1;
    }
    *request.mutable_scores() = Floats(rows, kColumns);
    request.mutable_k()->set_value(1);
    Fill(*request.mutable_k(), rows, 0, 50);
    Fill(*request.mutable_threshold(), rows, 0, 1);
    request.set_fill(-5);
    request.set_lowest_first(OneIn(2));
    request.set_with_values(OneIn(2));
    return request;
  }

  v1::VerifyRequest Verify() {
    v1::VerifyRequest request;
    const int chains = Between(20, 30);
    v1::IdLists& drafts = *request.mutable_draft_ids();
    for (int chain = 0; chain < chains; ++chain) {
      drafts.add_lengths(OneIn(8) ? 4 : Between(0, 1));
      for (int i = 0; i < drafts.lengths(chain); ++i) {
        drafts.mutable_ids()->mutable_ints()->add_values(Token());
      }
    }
    const int count = drafts.ids().ints().values_size();
    *request.mutable_logits() = Floats(count + chains, kColumns);
    if (OneIn(2)) *request.mutable_draft_probs() = Floats(count, kColumns, 1e-4F);
    FillShaping(*request.mutable_shaping(), chains, count + chains);
    FillDraws(request, chains);
    return request;
  }

 private:
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int n) { return Between(1, n) == 1; }
  int Token() { return Between(0, kColumns - 1); }

  v1::Tensor Floats(int rows, int columns, float scale = 2) {
    v1::Tensor tensor;
    tensor.add_shape(rows);
    tensor.add_shape(columns);
    for (int i = 0; i < rows * columns; ++i) {
      tensor.mutable_floats()->add_values(scale * static_cast<float>(Between(0, 4096)) / 4096);
    }
    return tensor;
  }

  // Sparse at times, so that some pieces ask for less than others.
  template <typename Parameter>
  void Fill(Parameter& parameter, int rows, double low, double high) {
    if (OneIn(3)) return;
    const int sparseness = OneIn(2) ? 2 : 15;
    for (int row = 0; row < rows; ++row) {
      parameter.mutable_rows()->Add(low + (high - low) * Between(1, 1000) / 1000);
      parameter.add_present(OneIn(sparseness));
    }
  }

  void Fill(v1::Bitmask& mask, int rows) {
    const bool indexed = OneIn(2);
    const int masks = indexed ? 7 : OneIn(2) ? 1 : rows;
    mask.mutable_words()->add_shape(masks);
    mask.mutable_words()->add_shape(32);
    for (int i = 0; i < masks * 32; ++i) {
      mask.mutable_words()->mutable_ints()->add_values(static_cast<int32_t>(random_()));
    }
    for (int row = 0; indexed && row < rows; ++row) mask.add_index(OneIn(40) ? 7 : Between(-1, 6));
  }

  enum class Layout { kShared, kEndToEnd, kAtStarts, kMatrix };

  v1::IdLists Lists(int rows, int longest) {
    const auto layout = static_cast<Layout>(Between(0, 3));
    v1::IdLists lists;
    int size = layout == Layout::kShared ? longest : rows * longest;
    if (layout == Layout::kEndToEnd || layout == Layout::kAtStarts ||
        (layout == Layout::kMatrix && OneIn(2))) {
      for (int row = 0; row < rows; ++row) lists.add_lengths(OneIn(200) ? -1 : Between(0, longest));
    }
    if (layout == Layout::kEndToEnd) {
      size = 0;
      for (const int64_t length : lists.lengths()) size += length > 0 ? length : 0;
    }
    for (int row = 0; layout == Layout::kAtStarts && row < rows; ++row) {
      lists.add_starts(OneIn(200) ? size + 1 : Between(0, size - longest));
    }
    if (layout == Layout::kMatrix) {
      lists.mutable_ids()->add_shape(rows);
      lists.mutable_ids()->add_shape(longest);
    }
    const int first = Token();
    auto& ids = *lists.mutable_ids()->mutable_ints();
    for (int i = 0; i < size; ++i) {
      ids.add_values(layout != Layout::kShared && OneIn(2000) ? -1 : (first + i * 7) % kColumns);
    }
    const bool has_gaps = OneIn(2);
    for (int row = 0; has_gaps && row < rows; ++row) lists.add_present(OneIn(2));
    return lists;
  }

  v1::IdLists Biases(int rows) {
    v1::IdLists lists = Lists(rows, 5);
    *lists.mutable_biases()->mutable_shape() = lists.ids().shape();
    auto& biases = *lists.mutable_biases()->mutable_floats();
    while (biases.values_size() < lists.ids().ints().values_size())
      biases.add_values(Between(1, 9));
    return lists;
  }

  void FillShaping(v1::Shaping& shaping, int rows, int positions) {
    Fill(*shaping.mutable_temperature(), rows, 0, 2);
    Fill(*shaping.mutable_top_k(), rows, 0, 40);
    Fill(*shaping.mutable_top_p(), rows, 0, 1.05);
    Fill(*shaping.mutable_min_p(), rows, 0, 1);
    Fill(*shaping.mutable_repetition_penalty(), rows, 0.2, 2);
    Fill(*shaping.mutable_frequency_penalty(), rows, -2, 2);
    Fill(*shaping.mutable_presence_penalty(), rows, -2, 2);
    for (int row = 0; row < rows; ++row) {
      shaping.mutable_order()->add_rows(static_cast<v1::Order>(Between(0, 4)));
    }
    if (OneIn(2)) Fill(*shaping.mutable_bitmask(), positions);
    if (OneIn(2)) Fill(*shaping.mutable_prompt_mask(), rows);
    if (OneIn(4)) *shaping.mutable_allowed_token_ids() = Lists(rows, 100);
    if (OneIn(4)) *shaping.mutable_row_allowed_token_ids() = Lists(rows, 100);
    if (OneIn(2)) *shaping.mutable_banned_token_ids() = Lists(rows, 30);
    if (OneIn(2)) *shaping.mutable_row_banned_token_ids() = Lists(rows, 30);
    if (OneIn(2)) *shaping.mutable_logit_bias() = Biases(rows);
    if (OneIn(2)) *shaping.mutable_row_logit_bias() = Biases(rows);
    if (OneIn(2)) *shaping.mutable_prompt_ids() = Lists(rows, 30);
    v1::IdLists& outputs = *shaping.mutable_output_ids() = Lists(rows, 30);
    if (OneIn(2)) *outputs.mutable_counts() = outputs.ids();
  }

  template <typename Request>
  void FillDraws(Request& request, int rows) {
    v1::Seeding& seeding = *request.mutable_seeding();
    seeding.mutable_seed()->set_value(random_());
    seeding.mutable_offset()->set_value(random_());
    if (OneIn(2)) seeding.mutable_stream()->set_value(UINT64_MAX - 5);
    Fill(*seeding.mutable_seed(), rows, 0, 1e9);
    Fill(*seeding.mutable_offset(), rows, 0, 1e9);
    Fill(*seeding.mutable_stream(), rows, 0, 1e9);
    v1::DetailOptions& details = *request.mutable_details();
    Fill(*details.mutable_logprobs(), rows, 0, 9);
    Fill(*details.mutable_entropy(), rows, 1, 1);
    Fill(*details.mutable_kept_cap(), rows, 0, 40);
    for (int row = 0; row < rows; ++row) {
      details.mutable_logprob_mode()->add_rows(static_cast<v1::LogprobMode>(Between(0, 3)));
    }
    if (OneIn(2)) *details.mutable_logprob_token_ids() = Lists(rows, 4);
  }

  std::mt19937 random_;
};

class SplitTest : public ::testing::Test {
 protected:
  template <typename Request>
  void ExpectSameReply(const Request& request) {
    const CallOptions options{.allow_failed_rows = true};
    const int arrivals = small_.gate().arrivals();
    auto whole = to_large_.Send(request, options);
    auto split = to_small_.Send(request, options);
    ASSERT_EQ(whole.status(), absl::OkStatus());
    ASSERT_EQ(split.status(), absl::OkStatus());
    EXPECT_GT(small_.gate().arrivals(), arrivals + 1);
    // A fault's message may quote a start or an index, which a piece counts from its own beginning.
    for (auto* reply : {&*whole, &*split}) {
      for (v1::RowFault& fault : *reply->mutable_faults()) fault.clear_message();
    }
    std::string differences;
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&differences);
    EXPECT_TRUE(differencer.Compare(*whole, *split)) << differences.substr(0, 600);
  }

  TestServer large_;
  TestServer small_{{.max_message_bytes = 1 << 16}};
  Client to_large_{large_.address()};
  Client to_small_{small_.address()};
};

TEST_F(SplitTest, RandomRequestsGiveTheSameReply) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomRequests random(seed);
    ExpectSameReply(random.Sample());
    ExpectSameReply(random.Filter());
    ExpectSameReply(random.TopK());
    ExpectSameReply(random.Verify());
  }
}

TEST_F(SplitTest, IdenticalRowsUnderOneSeedKeepTheirStreams) {
  auto request = Parse<v1::SampleRequest>(
      "logits { shape: [1000, 50] } seeding { seed { value: 1 } offset { value: 0 } }");
  request.mutable_logits()->mutable_floats()->mutable_values()->Resize(50000, 0);
  ExpectSameReply(request);
}

TEST_F(SplitTest, ABulkyBatchIsSpreadWithEachRowsOwnMaskAndList) {
  constexpr int kRows = 29;
  constexpr int kWide = 65'536;
  const std::vector<float> logits(kRows * kWide);
  constexpr int kWords = 2;
  std::vector<int32_t> masks(kRows * kWords);
  std::vector<int32_t> expected;
  v1::SampleRequest request;
  v1::IdLists& banned = *request.mutable_shaping()->mutable_banned_token_ids();
  for (int row = 0; row < kRows; ++row) {
    masks[row * kWords] = 3 << row;
    banned.mutable_ids()->mutable_ints()->add_values(row + row % 2);
    banned.add_lengths(1);
    expected.push_back(row + 1 - row % 2);
  }
  *request.mutable_shaping()->mutable_bitmask()->mutable_words() =
      wire::Pack({reinterpret_cast<const char*>(masks.data()), v1::DATA_TYPE_I32, kRows, kWords,
                  kWords, true});
  const int arrivals = large_.gate().arrivals();
  const auto reply =
      to_large_.Sample({.data = logits.data(), .rows = kRows, .columns = kWide}, request);
  EXPECT_THAT(reply.value().token_ids(), ::testing::ElementsAreArray(expected));
  EXPECT_GE(large_.gate().arrivals(), arrivals + 15);
}

TEST_F(SplitTest, ALargeReplyAloneForcesASplit) {
  auto request = Parse<v1::TopKRequest>("scores { shape: [40, 2] } k { value: 2048 }");
  request.mutable_scores()->mutable_floats()->mutable_values()->Resize(80, 0);
  ExpectSameReply(request);
}

}  // namespace
}  // namespace logitd::testing
