#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/reflection.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "proto/flags/parse.h"

namespace {

// The text for the request's field of the same name. Empty text differs from none.
struct Parameter {
  std::optional<std::string> text;
};

bool AbslParseFlag(absl::string_view text, Parameter* parameter, std::string* /*error*/) {
  parameter->text = std::string(text);
  return true;
}

std::string AbslUnparseFlag(const Parameter& parameter) { return parameter.text.value_or(""); }

constexpr const char* kUsage = R"(talks to a logitd server.

  logitctl sample FILE   draw tokens          logitctl info     describe the server
  logitctl filter FILE   drop tokens          logitctl health   exit 0 if it is serving
  logitctl top_k FILE    select the highest   logitctl smoke    check known answers
  logitctl verify FILE   check draft tokens   logitctl load     measure it under load

FILE is a .npy array, raw values (with --dtype and --columns), or a JSON request; - is stdin.
A value is the request's (--top_p=0.9) or each row's (--top_p=0.9,,0.5; a gap is unset).
IDS is the request's list (1,2), each row's ('1,2;;-' is two IDs, empty, unset), or a .npy file.
The exit code is 0 for success, 1 for an error, and 2 if some rows failed.)";

}  // namespace

ABSL_FLAG(std::string, target, "127.0.0.1:50051", "The server: HOST:PORT or unix:PATH.");
ABSL_FLAG(bool, tls, false, "Use TLS, which each of the flags for it and --token_file imply.");
ABSL_FLAG(std::string, tls_ca, "", "PEM file of the authorities to trust; else the system's.");
ABSL_FLAG(std::string, tls_cert, "", "PEM file of this client's certificate, for mutual TLS.");
ABSL_FLAG(std::string, tls_key, "", "PEM file of its private key.");
ABSL_FLAG(std::string, tls_server_name, "",
          "The name in the server's certificate; else the target's.");
ABSL_FLAG(std::string, token_file, "", "File of the bearer token.");
ABSL_FLAG(absl::Duration, timeout, absl::Seconds(60), "How long a call may take.");
ABSL_FLAG(bool, json, false, "Print the reply as protobuf JSON.");
ABSL_FLAG(std::string, output, "", "Also save the tokens, logits or indices as this .npy file.");
ABSL_FLAG(std::string, dtype, "", "Of a raw file: f16, bf16, f32 or f64.");
ABSL_FLAG(int64_t, columns, 0, "Of a raw file, or of load (default 128256): the values in a row.");

ABSL_FLAG(Parameter, vocab_size, {}, "Columns from here on are padding.");
ABSL_FLAG(Parameter, temperature, {}, "0 is greedy; 1 if omitted.");
ABSL_FLAG(Parameter, top_k, {}, "Keep the k highest tokens, and their ties.");
ABSL_FLAG(Parameter, top_p, {}, "Keep the highest tokens up to this probability.");
ABSL_FLAG(Parameter, min_p, {}, "Keep tokens of at least this share of the top probability.");
ABSL_FLAG(Parameter, order, {}, "default, min_p_first, joint or temperature_last.");
ABSL_FLAG(Parameter, bitmask, {}, "A .npy file of int32 masks of the allowed tokens.");
ABSL_FLAG(Parameter, mask_index, {}, "Each row's mask in --bitmask; -1 for none.");
ABSL_FLAG(Parameter, allowed_token_ids, {}, "IDS: allow only these.");
ABSL_FLAG(Parameter, row_allowed_token_ids, {}, "IDS: intersects with --allowed_token_ids.");
ABSL_FLAG(Parameter, banned_token_ids, {}, "IDS: forbid these.");
ABSL_FLAG(Parameter, row_banned_token_ids, {}, "IDS: unites with --banned_token_ids.");
ABSL_FLAG(Parameter, logit_bias, {}, "IDS, each as ID:BIAS.");
ABSL_FLAG(Parameter, row_logit_bias, {}, "IDS, each as ID:BIAS: adds to --logit_bias.");
ABSL_FLAG(Parameter, repetition_penalty, {}, "For tokens of the prompt and the output.");
ABSL_FLAG(Parameter, frequency_penalty, {}, "For each time a token is in the output.");
ABSL_FLAG(Parameter, presence_penalty, {}, "Once for each token of the output.");
ABSL_FLAG(Parameter, prompt_ids, {}, "IDS: the prompt.");
ABSL_FLAG(Parameter, prompt_mask, {}, "A .npy file of int32 masks of the prompt's tokens.");
ABSL_FLAG(Parameter, prompt_mask_index, {}, "Each row's mask in --prompt_mask; -1 for none.");
ABSL_FLAG(Parameter, output_ids, {}, "IDS, each as ID or ID:COUNT: the output so far.");

ABSL_FLAG(Parameter, seed, {}, "Any 64-bit value; a fresh one if omitted.");
ABSL_FLAG(Parameter, offset, {}, "The decoding step; 0 if omitted.");
ABSL_FLAG(Parameter, stream, {}, "The first row's stream of noise, or each row's.");
ABSL_FLAG(Parameter, n, {}, "sample: draws from each row.");
ABSL_FLAG(Parameter, logprobs, {}, "Show the token's logprob and rank, and this many top ones.");
ABSL_FLAG(Parameter, logprob_mode, {}, "raw, untruncated or processed.");
ABSL_FLAG(Parameter, logprob_token_ids, {}, "IDS: show the logprobs of these.");
ABSL_FLAG(bool, entropy, false, "Show the entropy.");
ABSL_FLAG(Parameter, kept_cap, {}, "Show the kept set's size, and its IDs up to this many.");

ABSL_FLAG(Parameter, values, {}, "filter: original or processed.");

ABSL_FLAG(Parameter, k, {}, "top_k: how many indices.");
ABSL_FLAG(Parameter, lengths, {}, "top_k: the columns that count, by row or by sequence.");
ABSL_FLAG(Parameter, repeats, {}, "top_k: the rows of each sequence.");
ABSL_FLAG(Parameter, threshold, {}, "top_k: scores at or below it give --fill.");
ABSL_FLAG(Parameter, fill, {}, "top_k: the index that pads rows; -1 if omitted.");
ABSL_FLAG(bool, lowest_first, false, "top_k: select the lowest scores.");
ABSL_FLAG(bool, sorted, true, "top_k: sort the indices by score.");
ABSL_FLAG(bool, with_values, false, "top_k: show the scores too.");

ABSL_FLAG(Parameter, draft_ids, {}, "verify: IDS, a list for each chain.");
ABSL_FLAG(Parameter, draft_probs, {}, "verify: a .npy file with a row for each draft.");

using logitd::cli::LoadOptions;
ABSL_FLAG(std::vector<std::string>, transports, LoadOptions().transports,
          "load: any of generated (the plain stub), inline, host and gpu (shared memory).");
ABSL_FLAG(std::vector<std::string>, concurrency, LoadOptions().concurrency,
          "load: how many callers, as in 1,8,64.");
ABSL_FLAG(std::vector<std::string>, rows, LoadOptions().rows, "load: rows a call, as in 1,64.");
ABSL_FLAG(bool, mixed, LoadOptions().mixed,
          "load: mixed filters, masks and penalties; otherwise top-k 50 and top-p 0.9.");
ABSL_FLAG(double, rate, LoadOptions().rate,
          "load: Poisson arrivals a second, timed from when they are due; 0 is a closed loop.");
ABSL_FLAG(absl::Duration, duration, LoadOptions().duration, "load: of each combination.");
ABSL_FLAG(double, check, LoadOptions().check, "load: the share of answers to check on the CPU.");

static std::optional<logitd::Credentials> CredentialsFromFlags() {
  logitd::Credentials given = {.tls_ca = absl::GetFlag(FLAGS_tls_ca),
                               .tls_cert = absl::GetFlag(FLAGS_tls_cert),
                               .tls_key = absl::GetFlag(FLAGS_tls_key),
                               .tls_server_name = absl::GetFlag(FLAGS_tls_server_name),
                               .token_file = absl::GetFlag(FLAGS_token_file)};
  if (given == logitd::Credentials() && !absl::GetFlag(FLAGS_tls)) return std::nullopt;
  return given;
}

int main(int argc, char** argv) {
  const auto arguments =
      logitd::flags::Parse({.name = "logitctl", .usage = kUsage, .source = __FILE__}, argc, argv);

  logitd::cli::Invocation invocation{
      .arguments = arguments,
      .target = absl::GetFlag(FLAGS_target),
      .credentials = CredentialsFromFlags(),
      .timeout = absl::GetFlag(FLAGS_timeout),
      .json = absl::GetFlag(FLAGS_json),
      .output = absl::GetFlag(FLAGS_output),
      .raw = {.dtype = absl::GetFlag(FLAGS_dtype), .columns = absl::GetFlag(FLAGS_columns)}};
  invocation.load = {.transports = absl::GetFlag(FLAGS_transports),
                     .concurrency = absl::GetFlag(FLAGS_concurrency),
                     .rows = absl::GetFlag(FLAGS_rows),
                     .columns = absl::GetFlag(FLAGS_columns),
                     .mixed = absl::GetFlag(FLAGS_mixed),
                     .rate = absl::GetFlag(FLAGS_rate),
                     .duration = absl::GetFlag(FLAGS_duration),
                     .check = absl::GetFlag(FLAGS_check)};
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (const auto parameter = flag->TryGet<Parameter>(); parameter && parameter->text) {
      invocation.parameters[std::string(name)] = *parameter->text;
    }
  }
  for (const char* name : {"entropy", "lowest_first", "sorted", "with_values"}) {
    const absl::CommandLineFlag& flag = *absl::FindCommandLineFlag(name);
    if (flag.CurrentValue() != flag.DefaultValue())
      invocation.parameters[name] = flag.CurrentValue();
  }
  return logitd::cli::Run(invocation);
}
