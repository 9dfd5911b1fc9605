// The real logitd and logitctl, end to end.
#include <gmock/gmock.h>

#include <csignal>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/cli/input.h"
#include "client/cli/npy.h"
#include "logitd/client.h"
#include "process.h"
#include "tests/server/support/test_server.h"

namespace logitd::testing {
namespace {

using ::testing::HasSubstr;

class CliTest : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(address_, "") << server_.output(); }

  // Returns the output. The words of `line` are the arguments.
  std::string Run(const std::string& line, int exit_code = 0, const std::string& address = "") {
    Process process(
        "logitctl",
        absl::StrSplit(absl::StrCat(line, " --target=", address.empty() ? address_ : address), ' ',
                       absl::SkipEmpty()));
    EXPECT_EQ(process.Wait(), exit_code) << line << "\n" << process.output();
    return process.output();
  }

  std::string Save(const std::string& name, const std::string& tensor) {
    return folder_.Write(name, cli::FormatNpy(Parse<v1::Tensor>(tensor)));
  }

  TempFolder folder_;
  Process server_{"logitd",
                  {"--device=cpu", "--listen=127.0.0.1:0",
                   "--admin_listen=", "--region_socket=" + folder_.Path("regions")}};
  const std::string address_ = server_.AwaitLine("listening on ");
  const std::string two_rows_ =
      Save("two.npy", "shape: [2, 3] floats { values: [1, 2, 3, 1, 2, 3] }");
};

TEST_F(CliTest, ServesUntilSigtermAndExitsZero) {
  EXPECT_EQ(Run("health"), "SERVING\n");
  EXPECT_THAT(Run("info --json"), HasSubstr(R"("backend":"cpu")"));
  EXPECT_THAT(Run("smoke"), HasSubstr("ok    seeded draws"));
  server_.Signal(SIGTERM);
  EXPECT_EQ(server_.Wait(), 0) << server_.output();
}

TEST_F(CliTest, LoadSweepsAndChecksEveryTransport) {
  const std::string load = "load --columns=500 --duration=50ms --check=1 ";
  const std::string json =
      Run(load + "--transports=generated,inline,host --concurrency=1,3 --rows=1,9 --json");
  EXPECT_EQ(std::ranges::count(json, '{'), 12);
  EXPECT_THAT(json, HasSubstr(R"({"transport":"host","callers":3,"rows":9,)"));
  EXPECT_THAT(Run(load + "--rate=500"), HasSubstr("p99.9_us"));
  EXPECT_THAT(Run(load + "--transports=gpu", 1), HasSubstr("no GPU"));
  for (const std::string flag : {"--transports=tcp", "--rows=0", "--concurrency=x", "--rate=-1"}) {
    EXPECT_THAT(Run(load + flag, 1), HasSubstr(flag.substr(0, flag.find('='))));
  }
}

TEST_F(CliTest, LoadNoticesAWrongToken) {
  TestServer server;
  server.gate().Release([](const Call& call) {
    *static_cast<int32_t*>(std::get<LogitdSampleCall>(call).tokens.data) ^= 1;
    return absl::OkStatus();
  });
  EXPECT_THAT(Run("load --columns=500 --duration=500ms", 1, server.address()), HasSubstr("differ"));
}

TEST_F(CliTest, SaysWhenNoServerIsThere) {
  for (const char* command : {"health", "smoke", "info"}) {
    EXPECT_THAT(Run(command, 1, "unix:" + folder_.Path("none")), HasSubstr("UNAVAILABLE"));
  }
}

TEST_F(CliTest, TheServerNamesABadFlag) {
  for (const std::string flag : {"--device=gpu", "--device=cuda:0,0", "--device=cuda:999",
                                 "--lanes=0", "--listen=127.0.0.1", "--max_message_bytes=1"}) {
    Process server("logitd", {"--device=cpu", "--listen=127.0.0.1:0", "--admin_listen=", flag});
    EXPECT_EQ(server.Wait(), 1);
    EXPECT_THAT(server.output(), HasSubstr(flag.substr(0, flag.find('='))));
  }
}

TEST_F(CliTest, EveryKindOfFileGivesTheSameReply) {
  const double wide[] = {1, 2, 3, 1, 2, 3};
  const std::string flags = " --seed=-1 --n=8 --temperature=2 --json";
  const std::string expected = Run("sample " + two_rows_ + flags);
  EXPECT_THAT(expected, HasSubstr(R"({"tokenIds":[)"));
  EXPECT_THAT(expected, HasSubstr("18446744073709551615"));
  const std::string files[] = {
      folder_.Write("f64", {reinterpret_cast<const char*>(wide), sizeof wide}) +
          " --dtype=f64 --columns=3",
      folder_.Write("bf16", std::string("\x80\x3f\x00\x40\x40\x40\x80\x3f\x00\x40\x40\x40", 12)) +
          " --dtype=bf16 --columns=3",
      folder_.Write("request.json", R"({"logits": {"shape": [2, 3],
          "floats": {"values": [1, 2, 3, 1, 2, 3]}}, "shaping": {"temperature": {"value": 0}}})"),
  };
  for (const std::string& file : files)
    EXPECT_EQ(Run(absl::StrCat("sample ", file, flags)), expected);
}

TEST_F(CliTest, FlagsReachTheirFields) {
  const std::string mask = Save("mask.npy", "shape: 1 ints { values: 4 }");
  const std::string ids = Save("ids.npy", "shape: [2, 1] ints { values: [1, 2] }");
  const std::pair<std::string, const char*> cases[] = {
      {"--vocab_size=2", "[1,1]"},
      {"--banned_token_ids=2 --row_banned_token_ids=;1", "[1,0]"},
      {"--allowed_token_ids=0,1 --row_allowed_token_ids=0;-", "[0,1]"},
      {"--logit_bias=0:1.25 --row_logit_bias=0:1;", "[0,2]"},
      {"--banned_token_ids=" + ids, "[2,1]"},
      {"--repetition_penalty=,2 --prompt_ids=2", "[2,1]"},
      {"--repetition_penalty=2 --prompt_mask_index=0,-1 --prompt_mask=" + mask, "[1,2]"},
      {"--frequency_penalty=0.4 --output_ids=2:3;2", "[1,2]"},
      {"--presence_penalty=2 --output_ids=2", "[1,1]"},
      {"--kept_cap=3 --top_k=2 --top_p=0.7 --min_p=0.1 --order=joint, --temperature=1",
       R"("keptSizes":{"dtype":"DATA_TYPE_I32","shape":["2"],"ints":{"values":[2,1]})"},
      {"--seed=5, --offset=6 --stream=7,8", R"("offsets":["6","6"],"streams":["7","8"])"},
  };
  for (const auto& [flags, expected] : cases) {
    EXPECT_THAT(Run(absl::StrCat("sample --json --temperature=0 ", two_rows_, " ", flags)),
                HasSubstr(expected))
        << flags;
  }
  EXPECT_THAT(Run(absl::StrCat("filter ", two_rows_, " --mask_index=-1,0 --bitmask=", mask)),
              HasSubstr("3     0:1 1:2 2:3\n1    ok      1     2:3\n"));
}

TEST_F(CliTest, PrintsTables) {
  EXPECT_EQ(Run("sample " + two_rows_ +
                " --top_k=1 --seed=1 --logprobs=2,0 --logprob_mode=raw --logprob_token_ids=0"
                " --entropy --kept_cap=1,0"),
            "row  status  token  seed  offset  stream  logprob   rank  entropy  named logprobs  "
            "top logprobs          kept  kept IDs\n"
            "0    ok      2      1     0       0       -0.40761  1     0.8324   -2.4076         "
            "2:-0.40761 1:-1.4076  1     2\n"
            "1    ok      2      1     0       1       -0.40761  1     0.8324   -2.4076         "
            "-                     1     (over the cap)\n");
  EXPECT_EQ(Run("top_k " + two_rows_ +
                " --k=2 --lengths=2 --repeats=2 --threshold=,2 --fill=9 --lowest_first"
                " --with_values"),
            "row  status  indices  values\n"
            "0    ok      0 1      1 2\n"
            "1    ok      0 9      1 inf\n");
  EXPECT_EQ(Run("verify " + two_rows_ + " --draft_ids=2 --temperature=0 --seed=1 --draft_probs=" +
                Save("q.npy", "shape: 3 floats { values: [0, 0, 1] }")),
            "chain  status  position  token  from    seed  offset  stream\n"
            "0      ok      0         2      draft   1     0       0\n"
            "0      ok      1         2      target  1     0       0\n");
}

TEST_F(CliTest, SavesTheResult) {
  const std::string path = folder_.Path("out.npy");
  Run(absl::StrCat("filter ", two_rows_, " --top_k=1 --values=processed --output=", path));
  EXPECT_THAT(Elements<float>(cli::ReadNpy(path).value()),
              ::testing::ElementsAre(-INFINITY, -INFINITY, 0, -INFINITY, -INFINITY, 0));
}

TEST_F(CliTest, FailedRowsArePrintedAndExitTwo) {
  const std::string output = Run("sample " + two_rows_ + " --temperature=0,-1 --json", 2);
  EXPECT_THAT(output, HasSubstr("[2,-1]"));
  EXPECT_THAT(output, HasSubstr("row 1 is invalid (temperature"));
  EXPECT_THAT(Run("sample " + two_rows_ + " --allowed_token_ids=", 2), HasSubstr("no token"));
}

TEST_F(CliTest, MistakesNameTheirCause) {
  const std::string sample = "sample " + two_rows_;
  const std::string raw = "sample " + folder_.Write("raw", "12345678");
  const std::pair<std::string, const char*> cases[] = {
      {"", "expected sample"},
      {"sample", "takes one file"},
      {"sample " + folder_.Path("none"), "No such file"},
      {"sample " + folder_.Path(""), "Is a directory"},
      {raw, "--dtype and --columns"},
      {raw + " --dtype=f32 --columns=3", "8 bytes are not whole rows"},
      {"sample " + folder_.Write("a.json", R"({"topk": 1})"), "topk"},
      {"sample " + folder_.Write("b.json", R"({"logits": {"floats": {"values": [1, null]}}})"),
       "null"},
      {"sample " + folder_.Write("c.json", R"({"logits": {"floats": {"values": [[1], [2]]}}})"),
       "shape"},
      {"sample " + folder_.Write("d.json", R"({"logits": {"floats": {"values": [-Infinity]}}})"),
       "quotes"},
      {sample + " --k=1", "--k: this command does not take it"},
      {sample + " --top_k=1.5", "--top_k: '1.5' is not an integer"},
      {sample + " --order=first", "default, min_p_first, joint"},
      {sample + " --top_p=1,1,1", "top_p.rows has 3 values, but needs 2"},
      {sample + " --top_p=2", "top_p must be in [0, 1]"},
      {sample + " --logit_bias=1", "ID:BIAS"},
  };
  for (const auto& [line, words] : cases) EXPECT_THAT(Run(line, 1), HasSubstr(words)) << line;
}

TEST_F(CliTest, CudaGivesTheCpusReplies) {
  Process automatic("logitd", {"--device=auto", "--listen=127.0.0.1:0", "--admin_listen="});
  ASSERT_NE(automatic.AwaitLine("listening on "), "") << automatic.output();
  const bool has_gpu = automatic.output().find("chose the CPU") == std::string::npos;
  Process cuda("logitd", {"--device=cuda", "--listen=127.0.0.1:0", "--admin_listen="});
  const std::string cuda_address = cuda.AwaitLine("listening on ");
  if (!has_gpu) {
    EXPECT_EQ(cuda.Wait(), 1);
    GTEST_SKIP() << cuda.output();
  }
  ASSERT_NE(cuda_address, "") << cuda.output();
  EXPECT_THAT(Run("info --json", 0, cuda_address), HasSubstr(R"("backend":"cuda")"));
  Run("smoke", 0, cuda_address);

  auto logits = Parse<v1::Tensor>("shape: [6, 50257]");
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 3);
  for (int i = 0; i < 6 * 50257; ++i) logits.mutable_floats()->add_values(normal(random));
  const std::string file = folder_.Write("logits.npy", cli::FormatNpy(logits));
  for (const char* command : {
           "sample --seed=1 --temperature=0.7 --top_k=50 --top_p=0.9",
           "sample --seed=2 --n=4 --top_p=0.9,1,0.5,1,1,0.99 --min_p=0,0.1,0,0,0,0",
           "sample --seed=3 --top_k=40 --logprobs=5 --entropy --kept_cap=64 --logit_bias=7:20"
           " --output_ids=7,7,9 --frequency_penalty=1 --banned_token_ids=1,2",
           "filter --top_k=100 --top_p=0.8",
           "top_k --k=2048 --lengths=100,2047,2049,30000,50257,0 --with_values",
           "verify --seed=4 --draft_ids=5,6,7;8 --logit_bias=5:30 --logprobs=1",
       }) {
    const std::string line = absl::StrCat(command, " --json ", file);
    EXPECT_TRUE(Run(line, 0, cuda_address) == Run(line)) << command;
  }
  cuda.Signal(SIGTERM);
  EXPECT_EQ(cuda.Wait(), 0) << cuda.output();
}

}  // namespace
}  // namespace logitd::testing
