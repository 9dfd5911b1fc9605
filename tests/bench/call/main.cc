// Times a whole Sample call on each path, beside what moving its logits costs at the least.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/sender.h"
#include "tests/bench/call/floors.h"

ABSL_FLAG(std::string, json, "", "Also write the times to this file.");
ABSL_FLAG(std::string, then, "",
          "A shell command to run at the end, with the server's address in $LOGITD_TARGET.");

namespace logitd::bench {
namespace {

struct Line {
  std::string name;
  Times times;
  Times target = {};  // The most that it may take; 0 where there is none.
};

struct Path {
  const char* transport;
  int connections = ClientOptions().connections;
  bool after_kernel = false;
};

// Becomes the logitd that lies beside this program, with its log on `socket`.
void BecomeServer(int socket) {
  dup2(socket, STDERR_FILENO);
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("logitd");
  execl(program.c_str(), "logitd", "--listen=127.0.0.1:0", "--admin_listen=", nullptr);
}

std::string AwaitAddress(const Child& server) {
  const std::string words = "listening on ";
  std::string log;
  for (char next = 0; ReadAll(server.socket(), &next, 1); log += next) {
    const size_t found = log.find(words);
    if (next == '\n' && found != std::string::npos) return log.substr(found + words.size());
  }
  Check(false, ("logitd did not start: " + log).c_str());
  return "";
}

Times MeasurePath(const std::string& address, const Path& path) {
  const Client client(address, {.connections = path.connections});
  if (path.after_kernel) RunKernel();
  Times times;
  std::ranges::transform(kBatches, times.begin(), [&](int64_t rows) {
    const cli::Workload workload(rows, kColumns, /*is_mixed=*/false);
    const cli::Sender send =
        Checked(NewSender(client, path.transport, workload, 0, absl::Seconds(20)));
    uint64_t step = 0;
    v1::SampleResponse reply;
    const double time = Median([&] {
      if (path.after_kernel) RunKernel();
      reply = Checked(send(++step));
    });
    Check(std::ranges::equal(reply.token_ids(), workload.Answer(0, step)),
          "the tokens are not the CPU's");
    return time;
  });
  return times;
}

Times Each(auto target) {
  Times times;
  for (size_t i = 0; i < times.size(); ++i) times[i] = target(i);
  return times;
}

std::vector<Line> Measure(const std::string& address) {
  const auto logitd = [&](const Path& path) {
    return Isolated([&] { return MeasurePath(address, path); });
  };
  const Times stock = Isolated(StockGrpc);
  const Times raw = Isolated(RawGrpc);
  const GpuFloors gpu = Isolated(MeasureGpu);
  const Times inline_target = Each([&](size_t i) {
    const double near_floor = 1.15 * (raw[i] + gpu.pinned_copy[i] + gpu.kernel[i]);
    if (kBatches[i] == 1) return std::max(stock[i] / 2, near_floor);
    return kBatches[i] >= 64 ? stock[i] / 2 : 0;
  });
  std::vector<Line> lines = {{"stock gRPC", stock},
                             {"raw gRPC stream", raw},
                             {"plain TCP socket", Isolated(PlainSocket)},
                             {"logitd, generated stub", logitd({"generated"})},
                             {"logitd, inline, 1 connection", logitd({"inline", 1}), inline_target},
                             {"logitd, inline", logitd({"inline"}), inline_target}};
  if (gpu.kernel[0] == 0) {
    lines.push_back({"logitd, shared host memory", logitd({"host"})});
    return lines;
  }
  const auto above = [&](const Times& floor, double factor, double slack) {
    return Each([&](size_t i) { return factor * floor[i] + gpu.kernel[i] + slack; });
  };
  lines.insert(lines.end(),
               {{"logitd's kernel", gpu.kernel},
                {"pinned copy", gpu.pinned_copy},
                {"logitd, shared host memory", logitd({"host"}), above(gpu.pinned_copy, 1.2, 25)},
                {"cross-process read", gpu.other_process},
                {"logitd, shared GPU memory", logitd({"gpu"}), above(gpu.other_process, 1, 20)},
                {"a kernel, then that read", gpu.other_process_after_kernel},
                {"a kernel, then logitd", logitd({.transport = "gpu", .after_kernel = true}),
                 above(gpu.other_process_after_kernel, 1, 20)}});
  return lines;
}

void Print(const std::vector<Line>& lines) {
  absl::PrintF(
      "Median microseconds, bf16 x %d, top-k 50 and top-p 0.9; (target), ! for a miss\n%-30s",
      kColumns, "rows");
  for (const int64_t rows : kBatches) absl::PrintF("%9d%10s", rows, "");
  for (const auto& [name, times, target] : lines) {
    absl::PrintF("\n%-30s", name);
    for (size_t i = 0; i < times.size(); ++i) {
      const std::string note =
          absl::StrFormat(" (%.0f)%s", target[i], times[i] > target[i] ? "!" : "");
      absl::PrintF("%9.1f%-10s", times[i], target[i] > 0 ? note : "");
    }
  }
  absl::PrintF("\n");
  std::fflush(stdout);
}

std::string Json(const std::vector<Line>& lines) {
  const auto object = [](std::string* text, const Line& line) {
    absl::StrAppendFormat(text, R"({"path":"%s","rows":[%s],"us":[%s],"target_us":[%s]})",
                          line.name, absl::StrJoin(kBatches, ","), absl::StrJoin(line.times, ","),
                          absl::StrJoin(line.target, ","));
  };
  return absl::StrCat("[", absl::StrJoin(lines, ",\n", object), "]\n");
}

int Main() {
  const Child server(BecomeServer);
  const std::string address = AwaitAddress(server);
  const std::vector<Line> lines = Measure(address);
  Print(lines);
  if (const std::string path = absl::GetFlag(FLAGS_json); !path.empty()) {
    Check(!(std::ofstream(path) << Json(lines) << std::flush).fail(), "cannot write --json");
  }
  const std::string then = absl::GetFlag(FLAGS_then);
  setenv("LOGITD_TARGET", address.c_str(), 1);
  // NOLINTNEXTLINE(bugprone-command-processor): the flag is a shell command.
  return then.empty() || std::system(then.c_str()) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace logitd::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  return logitd::bench::Main();
}
