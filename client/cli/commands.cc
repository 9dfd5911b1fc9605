#include "client/cli/commands.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <iostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/health.h"
#include "client/cli/npy.h"
#include "client/cli/parameters.h"
#include "client/cli/print.h"
#include "client/cli/smoke.h"
#include "google/protobuf/struct.pb.h"
#include "logitd/client.h"
#include "proto/wire/decode.h"

namespace logitd::cli {
namespace {

ExitCode Fail(absl::string_view message, ExitCode code = kFailure) {
  std::cerr << "logitctl: " << message << '\n';
  return code;
}

std::string Describe(const absl::Status& status, const Invocation& invocation) {
  if (absl::IsInvalidArgument(status)) return std::string(status.message());
  return absl::StrCat(invocation.target, ": ", absl::StatusCodeToString(status.code()), ": ",
                      status.message());
}

Client Connect(const Invocation& invocation) {
  return Client(invocation.target, {.credentials = invocation.credentials});
}

ExitCode Print(const std::string& text) {
  return std::cout << text << std::flush ? kSuccess : Fail("cannot write to standard output");
}

template <typename Reply>
ExitCode PrintReply(Reply& reply, const Invocation& invocation) {
  return Print(invocation.json ? Json(reply) : Table(reply));
}

// What --output saves.
v1::Tensor MainResult(const v1::FilterResponse& reply) { return reply.logits(); }
v1::Tensor MainResult(const v1::TopKResponse& reply) { return reply.indices(); }
template <typename Reply>
v1::Tensor MainResult(const Reply& reply) {
  v1::Tensor tokens;
  tokens.add_shape(reply.statuses_size());
  tokens.add_shape(reply.token_ids_size() / reply.statuses_size());
  *tokens.mutable_ints()->mutable_values() = reply.token_ids();
  return tokens;
}

template <typename Request>
absl::Status BuildRequest(const Invocation& invocation, Request& request) {
  absl::Status status =
      ReadRequest(invocation.arguments[1], invocation.raw, request, wire::LogitsOf(request));
  for (const auto& [name, text] : invocation.parameters) {
    if (status.ok()) status = SetParameter(name, text, request);
  }
  if (!status.ok()) return status;
  const auto logits = wire::View(wire::LogitsOf(request), wire::kLogitsField<Request>);
  if (!logits.ok()) return logits.status();
  if (logits->rows == 0) return absl::InvalidArgumentError("the array has no rows");
  // One command is one step, so here the offset may default to 0, as it does on the wire.
  if constexpr (requires { request.seeding(); }) {
    v1::CounterParameter& offset = *request.mutable_seeding()->mutable_offset();
    offset.set_value(offset.value());
  }
  return status;
}

template <typename Request>
ExitCode Operate(const Invocation& invocation) {
  if (invocation.arguments.size() != 2) {
    return Fail(absl::StrCat(invocation.arguments[0], " takes one file: .npy, raw or JSON"));
  }
  Request request;
  if (const absl::Status built = BuildRequest(invocation, request); !built.ok()) {
    return Fail(built.message());
  }
  auto reply =
      Connect(invocation)
          .Send(std::move(request), {.timeout = invocation.timeout, .allow_failed_rows = true});
  if (!reply.ok()) return Fail(Describe(reply.status(), invocation));
  if (!invocation.output.empty() && !(std::ofstream(invocation.output, std::ios::binary)
                                      << FormatNpy(MainResult(*reply)) << std::flush)) {
    return Fail(absl::StrCat(invocation.output, ": ", std::strerror(errno)));
  }
  const absl::Status rows = CheckRows(*reply);
  if (PrintReply(*reply, invocation) != kSuccess) return kFailure;
  return rows.ok() ? kSuccess : Fail(rows.message(), kFailedRows);
}

ExitCode Info(const Invocation& invocation) {
  auto info = Connect(invocation).GetInfo({.timeout = invocation.timeout});
  return info.ok() ? PrintReply(*info, invocation) : Fail(Describe(info.status(), invocation));
}

ExitCode Health(const Invocation& invocation) {
  const auto health = CheckHealth(Connect(invocation), invocation.timeout);
  if (!health.ok()) return Fail(Describe(health.status(), invocation));
  const ExitCode printed =
      Print(invocation.json ? absl::StrCat(R"({"status":")", *health, "\"}\n") : *health + "\n");
  return *health == "SERVING" ? printed : kFailure;
}

ExitCode Smoke(const Invocation& invocation) {
  bool passed = true;
  std::string text;
  google::protobuf::Struct json;
  for (const auto& [check, status] : RunSmokeChecks(Connect(invocation), invocation.timeout)) {
    passed = passed && status.ok();
    const std::string outcome = status.ok() ? "ok" : Describe(status, invocation);
    absl::StrAppend(&text, status.ok() ? "ok    " : "FAIL  ", check,
                    status.ok() ? "" : ": " + outcome, "\n");
    (*json.mutable_fields())[check].set_string_value(outcome);
  }
  const ExitCode printed = Print(invocation.json ? Json(json) : text);
  return passed ? printed : kFailure;
}

ExitCode Load(const Invocation& invocation) {
  if (invocation.arguments.size() > 1 || !invocation.parameters.empty() ||
      !invocation.output.empty() || !invocation.raw.dtype.empty()) {
    return Fail("load makes its own requests, and takes no file and no parameters");
  }
  const auto results = RunLoad(Connect(invocation), invocation.load, invocation.timeout);
  if (!results.ok()) return Fail(Describe(results.status(), invocation));
  const ExitCode printed = Print(invocation.json ? LoadJson(*results) : LoadTable(*results));
  for (const LoadResult& result : *results) {
    if (result.wrong > 0) return Fail("some answers differ from the CPU back end's");
    if (result.failed > 0) return Fail(Describe(result.first_failure, invocation));
  }
  return printed;
}

}  // namespace

ExitCode Run(const Invocation& invocation) {
  const std::string command = invocation.arguments.empty() ? "" : invocation.arguments.front();
  if (command == "sample") return Operate<v1::SampleRequest>(invocation);
  if (command == "filter") return Operate<v1::FilterRequest>(invocation);
  if (command == "top_k") return Operate<v1::TopKRequest>(invocation);
  if (command == "verify") return Operate<v1::VerifyRequest>(invocation);
  if (command == "load") return Load(invocation);
  if (command != "info" && command != "health" && command != "smoke") {
    return Fail("expected sample, filter, top_k, verify, info, health, smoke or load; see --help");
  }
  if (invocation.arguments.size() > 1 || !invocation.parameters.empty() ||
      !invocation.output.empty()) {
    return Fail(absl::StrCat(command, " takes only --target, --timeout, --json and credentials"));
  }
  if (command == "info") return Info(invocation);
  return command == "health" ? Health(invocation) : Smoke(invocation);
}

}  // namespace logitd::cli
