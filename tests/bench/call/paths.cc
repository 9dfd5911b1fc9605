#include "tests/bench/call/paths.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/cli/sender.h"
#include "tests/bench/call/floors.h"

namespace logitd::bench {
namespace {

constexpr int64_t kWords = kColumns / 32;
constexpr int64_t kHistory = 512;

// Random integers below `limit`, and the tensor that sends them.
v1::Tensor RandomInts(int64_t rows, int64_t columns, uint64_t limit) {
  std::mt19937 random(1);
  std::vector<uint32_t> values(rows * columns);
  for (uint32_t& value : values) value = random() % limit;
  return wire::Pack({reinterpret_cast<const char*>(values.data()), v1::DATA_TYPE_I32, rows, columns,
                     columns, true});
}

// One caller, whose request has more than the workload's.
class Caller {
 public:
  Caller(const Client& client, const cli::Workload& workload, const std::string& name)
      : client_(client), workload_(workload) {
    const std::vector<std::string> words = absl::StrSplit(name, ", ");
    const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
    after_kernel_ = has("after a kernel");
    if (after_kernel_) RunKernel();
    const wire::TensorView view = workload.LogitsOf(0);
    plain_ = workload.Request(0, 0);
    v1::Shaping& shaping = *plain_.mutable_shaping();
    if (has("masks") || has("masks sent")) {
      *shaping.mutable_bitmask()->mutable_words() =
          RandomInts(view.rows, kWords, uint64_t{1} << 32);
    }
    if (has("history")) {
      shaping.mutable_repetition_penalty()->set_value(1.1F);
      *shaping.mutable_output_ids()->mutable_ids() = RandomInts(view.rows, kHistory, kColumns);
      shaping.mutable_output_ids()->mutable_lengths()->Resize(static_cast<int>(view.rows),
                                                              kHistory);
    }
    if (has("logprobs")) plain_.mutable_details()->mutable_logprobs()->set_value(5);
    request_ = plain_;
    if (has("generated") || has("inline")) {
      send_ = Checked(NewSender(client, words[0], workload, 0, absl::Seconds(20)));
      return;
    }
    std::string contents = wire::Pack(view).raw();
    if (has("masks")) contents += shaping.bitmask().words().raw();
    buffer_ = Checked(
        client.NewBuffer(contents.size(), has("gpu") ? BufferKind::kGpu : BufferKind::kHost));
    Check(buffer_->Write(contents.data(), contents.size()));
    Logits logits = cli::AsLogits(view);
    logits.data = buffer_->data();
    if (has("masks")) {
      *request_.mutable_shaping()->mutable_bitmask()->mutable_words() =
          InBuffer({.data = static_cast<const char*>(logits.data) + view.PackedBytes(),
                    .dtype = v1::DATA_TYPE_I32,
                    .rows = view.rows,
                    .columns = kWords});
    }
    send_ = [this, logits](uint64_t step) {
      request_.mutable_seeding()->mutable_offset()->set_value(step);
      return client_.Sample(logits, request_);
    };
  }

  void Call() {
    if (after_kernel_) RunKernel();
    reply_ = Checked(send_(++step_));
  }

  void CheckTokens() {
    plain_.mutable_seeding()->mutable_offset()->set_value(step_);
    plain_.clear_details();
    Check(std::ranges::equal(reply_.token_ids(), workload_.Answer(0, plain_)),
          "the tokens are not the CPU's");
  }

 private:
  const Client& client_;
  const cli::Workload& workload_;
  bool after_kernel_ = false;
  v1::SampleRequest plain_;  // With nothing in the buffer.
  v1::SampleRequest request_;
  std::optional<Buffer> buffer_;
  cli::Sender send_;
  uint64_t step_ = 0;
  v1::SampleResponse reply_;
};

}  // namespace

Subjects Paths(const std::string& address, int connections) {
  const auto client = std::make_shared<Client>(address, ClientOptions{.connections = connections});
  const auto workloads = std::make_shared<std::map<int64_t, cli::Workload>>();
  return [=](const std::string& name, int64_t rows) -> Subject {
    const cli::Workload& workload =
        workloads->try_emplace(rows, rows, kColumns, /*is_mixed=*/false).first->second;
    const auto caller = std::make_shared<Caller>(*client, workload, name);
    return {.run = [caller] { caller->Call(); }, .check = [caller] { caller->CheckTokens(); }};
  };
}

}  // namespace logitd::bench
