#include "client/cli/print.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"
#include "logitd/client.h"
#include "proto/wire/tensor.h"

namespace logitd::cli {
namespace {

// A cell lists no more than this; --json has everything.
constexpr size_t kItemsShown = 20;

class TableText {
 public:
  explicit TableText(int64_t lines) : lines_(lines + 1) {}

  void AddColumn(const std::string& title, const std::function<std::string(int64_t)>& cell) {
    std::vector<std::string> cells = {title};
    for (size_t line = 1; line < lines_.size(); ++line) cells.push_back(cell(line - 1));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size() + 2;
    for (size_t line = 0; line < lines_.size(); ++line) {
      cells[line].resize(width, ' ');
      lines_[line] += cells[line];
    }
  }

  [[nodiscard]] std::string Text() const {
    std::string text;
    for (const std::string& line : lines_) {
      absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
    }
    return text;
  }

 private:
  std::vector<std::string> lines_;
};

std::string Number(float value) { return absl::StrFormat("%.5g", value); }
std::string Number(int32_t value) { return absl::StrCat(value); }

// The items for which `item` gives text.
std::string List(size_t size, const std::function<std::string(size_t)>& item) {
  std::vector<std::string> shown;
  size_t hidden = 0;
  for (size_t i = 0; i < size; ++i) {
    std::string text = item(i);
    if (text.empty()) continue;
    if (shown.size() < kItemsShown) {
      shown.push_back(std::move(text));
    } else {
      ++hidden;
    }
  }
  if (hidden > 0) shown.push_back(absl::StrCat("(+", hidden, " more)"));
  return shown.empty() ? "-" : absl::StrJoin(shown, " ");
}

template <typename Element>
absl::Span<const Element> Row(const v1::Tensor& tensor, int64_t row) {
  const int64_t width = tensor.shape_size() == 2 ? tensor.shape(1) : 1;
  return Elements<Element>(tensor).subspan(row * width, width);
}

template <typename Element>
std::string Numbers(absl::Span<const Element> values) {
  return List(values.size(), [&](size_t i) { return Number(values[i]); });
}

// Without the padding, and as ID:VALUE where there are values.
std::string Ids(absl::Span<const int32_t> ids, absl::Span<const float> values = {}) {
  return List(ids.size(), [&](size_t i) -> std::string {
    if (ids[i] < 0) return "";
    return values.empty() ? Number(ids[i]) : absl::StrCat(ids[i], ":", Number(values[i]));
  });
}

template <typename Reply>
std::string StatusName(const Reply& reply, int64_t row) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::RowStatus_Name(reply.statuses(static_cast<int>(row))), "ROW_STATUS_"));
}

template <typename Reply>
TableText RowsOf(const Reply& reply) {
  TableText table(reply.statuses_size());
  table.AddColumn("row", [](int64_t row) { return absl::StrCat(row); });
  table.AddColumn("status", [&](int64_t row) { return StatusName(reply, row); });
  return table;
}

// Line i of the table shows slot slots[i], which is in row slots[i] / positions.
void AddDraws(const v1::Replay& replay, const v1::Details& details,
              const std::vector<int64_t>& slots, int64_t positions, TableText& table) {
  const auto add = [&](bool given, const char* title, const auto& cell) {
    if (given) table.AddColumn(title, [&](int64_t line) { return cell(slots[line]); });
  };
  const auto floats = [&](const v1::Tensor& tensor, const char* title) {
    add(!tensor.raw().empty(), title, [&](int64_t s) { return Numbers(Row<float>(tensor, s)); });
  };
  const auto ints = [&](const v1::Tensor& tensor, const char* title) {
    add(!tensor.raw().empty(), title, [&](int64_t s) { return Numbers(Row<int32_t>(tensor, s)); });
  };
  const auto counters = [&](const auto& values, const char* title) {
    add(true, title, [&](int64_t s) { return absl::StrCat(values[s / positions]); });
  };
  counters(replay.seeds(), "seed");
  counters(replay.offsets(), "offset");
  counters(replay.streams(), "stream");
  floats(details.token_logprobs(), "logprob");
  ints(details.ranks(), "rank");
  floats(details.entropies(), "entropy");
  floats(details.named_logprobs(), "named logprobs");
  add(!details.top_ids().raw().empty(), "top logprobs", [&](int64_t s) {
    return Ids(Row<int32_t>(details.top_ids(), s), Row<float>(details.top_logprobs(), s));
  });
  ints(details.kept_sizes(), "kept");
  add(!details.kept_ids().raw().empty(), "kept IDs", [&](int64_t s) {
    return details.kept_overflows()[s] ? "(over the cap)"
                                       : Ids(Row<int32_t>(details.kept_ids(), s));
  });
}

}  // namespace

void SpellTensors(google::protobuf::Message& message) {
  if (auto* tensor = dynamic_cast<v1::Tensor*>(&message)) {
    if (const auto view = wire::View(*tensor, ""); view.ok()) *tensor = wire::Spell(*view);
    return;
  }
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr || field->is_repeated()) continue;
    SpellTensors(*message.GetReflection()->MutableMessage(&message, field));
  }
}

std::string Json(google::protobuf::Message& message) {
  SpellTensors(message);
  std::string json;
  static_cast<void>(google::protobuf::util::MessageToJsonString(message, &json));
  return json + "\n";
}

std::string Table(const v1::SampleResponse& reply) {
  TableText table = RowsOf(reply);
  table.AddColumn(reply.draws() > 1 ? "tokens" : "token", [&](int64_t row) {
    return Ids(absl::MakeConstSpan(reply.token_ids()).subspan(row * reply.draws(), reply.draws()));
  });
  std::vector<int64_t> slots;
  slots.reserve(reply.statuses_size());
  for (int row = 0; row < reply.statuses_size(); ++row) slots.push_back(row);
  AddDraws(reply.replay(), reply.details(), slots, 1, table);
  return table.Text();
}

std::string Table(const v1::FilterResponse& reply) {
  const wire::TensorView logits = *wire::View(reply.logits(), "");
  const auto row_of = [&](int64_t row) { return wire::Spell(logits.Rows(row, row + 1)).floats(); };
  TableText table = RowsOf(reply);
  table.AddColumn("kept", [&](int64_t row) {
    const v1::FloatList values = row_of(row);
    return absl::StrCat(logits.columns - std::ranges::count(values.values(), -INFINITY));
  });
  table.AddColumn("tokens", [&](int64_t row) {
    const v1::FloatList values = row_of(row);
    return List(logits.columns, [&](size_t token) {
      const float value = values.values(static_cast<int>(token));
      return value == -INFINITY ? "" : absl::StrCat(token, ":", Number(value));
    });
  });
  return table.Text();
}

std::string Table(const v1::TopKResponse& reply) {
  TableText table = RowsOf(reply);
  table.AddColumn("indices",
                  [&](int64_t row) { return Numbers(Row<int32_t>(reply.indices(), row)); });
  if (reply.has_values()) {
    table.AddColumn("values",
                    [&](int64_t row) { return Numbers(Row<float>(reply.values(), row)); });
  }
  return table.Text();
}

// A line for each emitted token, and one for each failed chain.
std::string Table(const v1::VerifyResponse& reply) {
  const int64_t width = reply.width();
  std::vector<int64_t> slots;
  for (int chain = 0; chain < reply.accepted_size(); ++chain) {
    for (int j = 0; j <= reply.accepted(chain); ++j) slots.push_back(chain * width + j);
  }
  TableText table(static_cast<int64_t>(slots.size()));
  table.AddColumn("chain", [&](int64_t i) { return absl::StrCat(slots[i] / width); });
  table.AddColumn("status", [&](int64_t i) { return StatusName(reply, slots[i] / width); });
  table.AddColumn("position", [&](int64_t i) { return absl::StrCat(slots[i] % width); });
  table.AddColumn("token", [&](int64_t i) { return Ids({&reply.token_ids()[slots[i]], 1}); });
  table.AddColumn("from", [&](int64_t i) {
    if (reply.token_ids()[slots[i]] < 0) return "-";
    return slots[i] % width < reply.accepted()[slots[i] / width] ? "draft" : "target";
  });
  AddDraws(reply.replay(), reply.details(), slots, width, table);
  return table.Text();
}

std::string Table(const v1::GetInfoResponse& reply) {
  std::string text;
  const auto add = [&](absl::string_view name, const auto& value) {
    absl::StrAppendFormat(&text, "%-19s%s\n", name, absl::StrCat(value));
  };
  add("version", reply.version());
  add("backend", reply.backend());
  for (const v1::Device& device : reply.devices()) {
    add(absl::StrCat("device ", device.index()),
        absl::StrFormat("%s, %.1f GiB, %d lanes", device.name(), device.memory_bytes() / 0x1p30,
                        device.lanes()));
  }
  for (int i = 0; i < v1::Limits::descriptor()->field_count(); ++i) {
    const auto* field = v1::Limits::descriptor()->field(i);
    add(field->name(), v1::Limits::GetReflection()->GetInt64(reply.limits(), field));
  }
  return text;
}

}  // namespace logitd::cli
