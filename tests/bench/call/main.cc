// Times a whole Sample call on each path, beside what moving its logits costs at the least.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/workload.h"
#include "tests/bench/call/floors.h"
#include "tests/bench/call/paths.h"

ABSL_FLAG(std::string, json, "", "Also write the times to this file.");
ABSL_FLAG(uint16_t, rounds, 15, "How many turns each line gets.");
ABSL_FLAG(bool, only_gpu_buffers, false, "Leave out the inline and host lines.");
ABSL_FLAG(std::string, python, "",
          "A shell command that runs tests/python/bench_paths.py, for Python's lines.");
ABSL_FLAG(std::string, then, "",
          "A shell command to run at the end, with the server's address in $LOGITD_TARGET.");

namespace logitd::bench {
namespace {

using Workers = std::vector<const Worker*>;

// A process keeps what pace gRPC's threads have fallen into, so those lines have several.
constexpr int kGrpcProcesses = 3;

struct Line {
  std::string name;
  Workers workers;  // They take the rounds in turn.
  std::string subject;
  // The most that it may take for that one of kBatches, from other lines; 0 where there is none.
  std::function<double(size_t)> target = [](size_t) { return 0; };
  std::array<std::vector<double>, kBatches.size()> rounds;

  double operator[](size_t batch) const { return Median(rounds[batch]); }
};

// Becomes the logitd that lies beside this program, with its log on `socket`.
void BecomeServer(int socket) {
  dup2(socket, STDERR_FILENO);
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("logitd");
  execl(program.c_str(), "logitd", "--listen=127.0.0.1:0", "--admin_listen=", nullptr);
}

struct Server {
  std::string address;
  bool has_gpu = false;
};

Server AwaitStart(const Child& child) {
  const std::string words = "listening on ";
  std::string log;
  while (const std::optional<std::string> line = ReadLine(child.socket())) {
    if (const size_t found = line->find(words); found != std::string::npos) {
      return {line->substr(found + words.size()), absl::StrContains(log, "using cuda")};
    }
    absl::StrAppend(&log, *line, "\n");
  }
  Check(false, ("logitd did not start: " + log).c_str());
  return {};
}

// Puts the workload's distinct rows in the file $LOGITD_ROWS, so that Python samples the same.
void ShareRows() {
  const int file = memfd_create("rows", 0);
  // Freeing them here would raise glibc's thresholds in every worker, and so tune stock gRPC.
  const Child writer([file](int socket) {
    const cli::Workload workload(cli::kDistinctRows, kColumns, /*is_mixed=*/false);
    const wire::TensorView rows = workload.LogitsOf(0);
    if (write(file, rows.data, rows.PackedBytes()) == rows.PackedBytes()) WriteAll(socket, "\n", 1);
  });
  Check(ReadLine(writer.socket()).has_value(), "cannot share the rows");
  setenv("LOGITD_ROWS", absl::StrCat("/proc/self/fd/", file).c_str(), 1);
}

class Table {
 public:
  explicit Table(const Server& server) : address_(server.address) {
    if (const std::string command = absl::GetFlag(FLAGS_python); !command.empty()) {
      ShareRows();
      python_ = &workers_.emplace_back(command);
    }
    if (server.has_gpu) gpu_ = &workers_.emplace_back(GpuFloors);
    const Line* kernel = GpuFloor(kKernel);
    const auto above = [kernel](const Line* floor, double factor, double slack) {
      return [=](size_t i) { return floor ? factor * (*floor)[i] + (*kernel)[i] + slack : 0; };
    };
    if (!absl::GetFlag(FLAGS_only_gpu_buffers)) {
      const Line* copy = GpuFloor(kPinnedCopy);
      AddInline(kernel, copy);
      AddShared("host", above(copy, 1.2, 25), {"masks", "masks sent", "history", "logprobs"});
    }
    if (!server.has_gpu) return;
    AddShared("gpu", above(GpuFloor(kOtherProcess), 1, 20), {});
    AddShared("gpu, after a kernel", above(GpuFloor(kOtherProcessAfterKernel), 1, 20),
              {"masks", "history", "logprobs"});
  }

  // The lines take turns in a new order each round, so that a change in the machine's pace falls on
  // them all.
  void Measure(int rounds) {
    std::vector<Line*> order;
    order.reserve(lines_.size());
    for (Line& line : lines_) order.push_back(&line);
    std::mt19937 random(1);
    for (size_t batch = 0; batch < kBatches.size(); ++batch) {
      for (const Line& line : lines_) {
        for (const Worker* worker : line.workers)
          std::ignore = worker->Time(line.subject, kBatches[batch]);
      }
      for (int round = 0; round < rounds; ++round) {
        std::ranges::shuffle(order, random);
        for (Line* line : order) {
          const Worker& worker = *line->workers[round % line->workers.size()];
          line->rounds[batch].push_back(worker.Time(line->subject, kBatches[batch]));
        }
      }
    }
  }

  [[nodiscard]] const std::deque<Line>& lines() const { return lines_; }

 private:
  Line& Add(const std::string& name, const Workers& workers, const std::string& subject = "") {
    return lines_.emplace_back(Line{.name = name, .workers = workers, .subject = subject});
  }

  const Line* GpuFloor(const char* name) { return gpu_ ? &Add(name, {gpu_}, name) : nullptr; }

  Workers Start(const std::function<Subjects()>& start, int count = kGrpcProcesses) {
    Workers started(count);
    for (const Worker*& worker : started) worker = &workers_.emplace_back(start);
    return started;
  }

  [[nodiscard]] std::function<Subjects()> Client(
      int connections = ClientOptions().connections) const {
    return [=, this] { return Paths(address_, connections); };
  }

  void AddInline(const Line* kernel, const Line* copy) {
    const Line* stock = &Add("stock gRPC", Start(StockGrpc));
    const Line* raw = &Add("raw gRPC stream", Start(RawGrpc));
    Add("plain TCP socket", Start(PlainSocket, 1));
    const auto target = [=](size_t i) {
      const double near_floor = 1.15 * ((*raw)[i] + (copy ? (*copy)[i] + (*kernel)[i] : 0));
      if (kBatches[i] == 1) return std::max((*stock)[i] / 2, near_floor);
      return kBatches[i] >= 64 ? (*stock)[i] / 2 : 0;
    };
    Add("C++ generated stub", Start(Client(), 1), "generated");
    Add("C++ inline, 1 connection", Start(Client(1)), "inline").target = target;
    Add("C++ inline", Start(Client()), "inline").target = target;
    if (python_ != nullptr) Add("Python inline", {python_}, "inline");
  }

  void AddShared(const std::string& path, const std::function<double(size_t)>& target,
                 const std::vector<std::string>& extras) {
    const Workers client = Start(Client(), 1);
    const auto add = [&](const std::string& subject) -> Line& {
      Line& line = Add("C++ " + subject, client, subject);
      if (python_ == nullptr) return line;
      Add("Python " + subject, {python_}, subject).target = [&line](size_t i) {
        return line[i] + 40;
      };
      return line;
    };
    add(path).target = target;
    for (const std::string& extra : extras) add(absl::StrCat(path, ", ", extra));
  }

  const std::string address_;
  std::deque<Worker> workers_;
  const Worker* python_ = nullptr;
  const Worker* gpu_ = nullptr;
  std::deque<Line> lines_;
};

void Print(const std::deque<Line>& lines) {
  absl::PrintF(
      "Median microseconds, bf16 x %d, top-k 50 and top-p 0.9; (target), ! for a miss\n%-38s",
      kColumns, "rows");
  for (const int64_t rows : kBatches) absl::PrintF("%9d%10s", rows, "");
  for (const Line& line : lines) {
    absl::PrintF("\n%-38s", line.name);
    for (size_t i = 0; i < kBatches.size(); ++i) {
      const double target = line.target(i);
      const std::string note = absl::StrFormat(" (%.0f)%s", target, line[i] > target ? "!" : "");
      absl::PrintF("%9.1f%-10s", line[i], target > 0 ? note : "");
    }
  }
  absl::PrintF("\n");
  std::fflush(stdout);
}

std::string Json(const std::deque<Line>& lines) {
  std::vector<std::string> cells;
  for (const Line& line : lines) {
    for (size_t i = 0; i < kBatches.size(); ++i) {
      cells.push_back(absl::StrFormat(
          R"({"path":"%s","rows":%d,"us":%.1f,"target_us":%.1f,"rounds_us":[%s]})", line.name,
          kBatches[i], line[i], line.target(i), absl::StrJoin(line.rounds[i], ",")));
    }
  }
  return absl::StrCat("[", absl::StrJoin(cells, ",\n"), "]\n");
}

int Main() {
  Check(absl::GetFlag(FLAGS_rounds) > 0, "--rounds must be positive");
  const Child child(BecomeServer);
  const Server server = AwaitStart(child);
  Check(server.has_gpu || !absl::GetFlag(FLAGS_only_gpu_buffers), "--only_gpu_buffers needs a GPU");
  setenv("LOGITD_TARGET", server.address.c_str(), 1);
  {
    Table table(server);
    table.Measure(absl::GetFlag(FLAGS_rounds));
    Print(table.lines());
    if (const std::string path = absl::GetFlag(FLAGS_json); !path.empty()) {
      Check(!(std::ofstream(path) << Json(table.lines()) << std::flush).fail(),
            "cannot write --json");
    }
  }
  const std::string then = absl::GetFlag(FLAGS_then);
  // NOLINTNEXTLINE(bugprone-command-processor): the flag is a shell command.
  return then.empty() || std::system(then.c_str()) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace logitd::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  return logitd::bench::Main();
}
