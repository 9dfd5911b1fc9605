#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/load.h"

namespace logitd::cli {
namespace {

struct Figure {
  absl::string_view name;
  double value;
  int decimals = 0;
};

auto FiguresOf(const LoadResult& result) {
  const auto count = [](int64_t value) { return static_cast<double>(value); };
  return std::to_array<Figure>({{"callers", count(result.concurrency)},
                                {"rows", count(result.rows)},
                                {"rows_per_s", result.rows_per_second},
                                {"p50_us", result.p50, 1},
                                {"p99_us", result.p99, 1},
                                {"p99.9_us", result.p999, 1},
                                {"queue_us", result.queue, 1},
                                {"copy_us", result.copy, 1},
                                {"kernel_us", result.kernel, 1},
                                {"per_launch", result.calls_per_launch, 1},
                                {"on_cpu", result.cpu_share, 2},
                                {"served", count(result.served)},
                                {"refused", count(result.refused)},
                                {"failed", count(result.failed)},
                                {"unsent", count(result.unsent)},
                                {"checked", count(result.checked)},
                                {"wrong", count(result.wrong)}});
}

int WidthOf(const Figure& figure) { return std::max(static_cast<int>(figure.name.size()), 7); }

}  // namespace

std::string LoadTable(const std::vector<LoadResult>& results) {
  std::string text = "transport";
  for (const Figure& figure : FiguresOf({})) {
    absl::StrAppendFormat(&text, " %*s", WidthOf(figure), figure.name);
  }
  for (const LoadResult& result : results) {
    absl::StrAppendFormat(&text, "\n%-9s", result.transport);
    for (const Figure& figure : FiguresOf(result)) {
      absl::StrAppendFormat(&text, " %*.*f", WidthOf(figure), figure.decimals, figure.value);
    }
  }
  return text + "\n";
}

std::string LoadJson(const std::vector<LoadResult>& results) {
  const auto object = [](std::string* text, const LoadResult& result) {
    absl::StrAppend(text, R"({"transport":")", result.transport, "\"");
    for (const Figure& figure : FiguresOf(result)) {
      absl::StrAppendFormat(text, R"(,"%s":%.*f)", figure.name, figure.decimals, figure.value);
    }
    *text += '}';
  };
  return absl::StrCat("[", absl::StrJoin(results, ",", object), "]\n");
}

}  // namespace logitd::cli
