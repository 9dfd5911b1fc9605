#include "client/python/native/program.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/python/native/fields.h"
#include "kernels/rules/arrays.h"

namespace logitd::python {
namespace {

namespace nb = nanobind;

using Path = std::vector<uint32_t>;  // Of field numbers.

enum WireType { kVarint = 0, kDelimited = 2 };

void AppendVarint(uint64_t value, std::string& out) {
  for (; value > 0x7F; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

bool TakeVarint(std::string_view& in, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// The tags and lengths that put that many bytes at the path.
std::string Header(const Path& path, size_t length) {
  std::string header;
  for (size_t level = path.size(); level-- > 0;) {
    std::string own;
    AppendVarint(path[level] << 3 | kDelimited, own);
    AppendVarint(length + header.size(), own);
    header.insert(0, own);
  }
  return header;
}

// The first occurrence at the path. The server writes each field once.
std::optional<std::string_view> Find(std::string_view message, const Path& path) {
  for (const uint32_t number : path) {
    for (uint64_t tag = 0, value = 0; tag != (number << 3 | kDelimited);) {
      if (!TakeVarint(message, tag) || !TakeVarint(message, value)) return std::nullopt;
      if ((tag & 7) == kVarint) continue;
      if ((tag & 7) != kDelimited || value > message.size()) return std::nullopt;
      message = tag >> 3 == number ? message.substr(0, value) : message.substr(value);
    }
  }
  return message;
}

// A request's bytes, most of which are still in the caller's arrays.
struct Rope {
  void Refer(const void* data, size_t bytes) {
    parts.emplace_back(static_cast<const char*>(data), bytes);
    size += bytes;
  }

  void Own(std::string bytes) {
    const std::string& kept = owned.emplace_back(std::move(bytes));
    Refer(kept.data(), kept.size());
  }

  std::vector<std::string_view> parts;
  std::deque<std::string> owned;
  size_t size = 0;
};

void WriteVarints(const Path& path, int64_t count, const auto& value, Rope& rope) {
  std::string bytes;
  for (int64_t i = 0; i < count; ++i) AppendVarint(value(i), bytes);
  rope.Own(Header(path, bytes.size()));
  rope.Own(std::move(bytes));
}

class Program {
 public:
  // How an output travels, and what it becomes.
  enum Form : uint8_t { kTokens, kStatuses, kWords, kWidened };

  Program(Path envelope, size_t max_bytes)
      : envelope_(std::move(envelope)), max_bytes_(max_bytes) {}

  // Each of these appends to the request.

  void AddBytes(const nb::bytes& bytes) {
    steps_.emplace_back([own = std::string(bytes.c_str(), bytes.size())](Rope& rope) {
      rope.Refer(own.data(), own.size());
    });
  }

  void AddArray(nb::handle array, size_t bytes) {
    steps_.emplace_back([data = Address(array), bytes](Rope& rope) { rope.Refer(data, bytes); });
  }

  void AddVarints(const Path& path, nb::handle array, int64_t count) {
    steps_.emplace_back([=, ints = IntsOf(array)](Rope& rope) {
      WriteVarints(
          path, count, [&](int64_t i) { return rules::At(ints, i); }, rope);
    });
  }

  // The lengths of the rows' lists, with -1 for an invalid one.
  void AddLengths(const Path& path, nb::handle given, int64_t rows) {
    steps_.emplace_back([=, this, lists = ListsOf(given)](Rope& rope) {
      spans_.resize(rows);
      const auto length = [&](int64_t row) {
        spans_[row] = rules::SpanFor(lists, row);
        return spans_[row].valid ? spans_[row].length : -1;
      };
      WriteVarints(path, rows, length, rope);
    });
  }

  // The parts of `array` that the last AddLengths has found, end to end.
  void AddSpans(const Path& path, nb::handle array, int64_t element_bytes) {
    steps_.emplace_back([=, this, data = static_cast<const char*>(Address(array))](Rope& rope) {
      int64_t total = 0;
      for (const rules::ListSpan& span : spans_) total += span.length;
      rope.Own(Header(path, total * element_bytes));
      for (const rules::ListSpan& span : spans_) {
        if (span.length > 0)
          rope.Refer(data + span.start * element_bytes, span.length * element_bytes);
      }
    });
  }

  // Eight bytes, from that one of Write's counters.
  void AddCounter(size_t index) {
    steps_.emplace_back(
        [=, this](Rope& rope) { rope.Refer(&counters_.at(index), sizeof(uint64_t)); });
  }

  // `count` elements at the path in a reply go to `offset` in the outputs' block.
  void AddOutput(Path path, int form, size_t offset, size_t count) {
    outputs_.push_back({std::move(path), static_cast<Form>(form), offset, count});
  }

  // None if the request has grown too large.
  nb::object Write(std::vector<uint64_t> counters) {
    counters_ = std::move(counters);
    Rope rope;
    for (const auto& step : steps_) step(rope);
    if (rope.size > max_bytes_) return nb::none();
    const std::string header = Header(envelope_, rope.size);
    nb::object request = nb::steal(
        PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(header.size() + rope.size)));
    if (!request.is_valid()) throw nb::python_error();
    char* next = std::ranges::copy(header, PyBytes_AsString(request.ptr())).out;
    for (const std::string_view part : rope.parts)
      next = std::copy_n(part.data(), part.size(), next);
    return request;
  }

  // False unless every row was served, and every output has its full size.
  [[nodiscard]] bool Read(const nb::bytes& reply, uintptr_t block) const {
    return std::ranges::all_of(outputs_, [&](const Output& output) {
      const auto bytes = Find({reply.c_str(), reply.size()}, output.path);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): Python gives addresses as integers.
      return bytes && output.Fill(*bytes, reinterpret_cast<void*>(block + output.offset));
    });
  }

 private:
  struct Output {
    bool Fill(std::string_view in, void* to) const {
      auto* const wide = static_cast<int64_t*>(to);
      switch (form) {
        case kTokens:
          for (size_t i = 0; i < count; ++i) {
            uint64_t token = 0;
            if (!TakeVarint(in, token)) return false;
            wide[i] = static_cast<int64_t>(token);
          }
          return in.empty();
        case kStatuses:  // OK is 1 on the wire, and 0 here.
          std::fill_n(static_cast<int32_t*>(to), count, 0);
          return in.size() == count && in.find_first_not_of('\1') == std::string_view::npos;
        case kWords:
        case kWidened:
          if (in.size() != count * sizeof(int32_t)) return false;
          if (form == kWords) std::memcpy(to, in.data(), in.size());
          for (size_t i = 0; form == kWidened && i < count; ++i) {
            int32_t word = 0;
            std::memcpy(&word, in.data() + i * sizeof(word), sizeof(word));
            wide[i] = word;
          }
          return true;
      }
      return false;
    }

    Path path;
    Form form;
    size_t offset;
    size_t count;
  };

  Path envelope_;
  size_t max_bytes_;
  std::vector<std::function<void(Rope&)>> steps_;
  std::vector<Output> outputs_;
  // Of the Write that is running, which holds the GIL.
  std::vector<uint64_t> counters_;
  std::vector<rules::ListSpan> spans_;
};

}  // namespace

void DefineProgram(nb::module_& module) {
  nb::class_<Program> program(module, "Program");
  program.def(nb::init<Path, size_t>())
      .def("add_bytes", &Program::AddBytes)
      .def("add_array", &Program::AddArray)
      .def("add_varints", &Program::AddVarints)
      .def("add_lengths", &Program::AddLengths)
      .def("add_spans", &Program::AddSpans)
      .def("add_counter", &Program::AddCounter)
      .def("add_output", &Program::AddOutput)
      .def("write", &Program::Write)
      .def("read", &Program::Read);
  program.attr("TOKENS") = int{Program::kTokens};
  program.attr("STATUSES") = int{Program::kStatuses};
  program.attr("WORDS") = int{Program::kWords};
  program.attr("WIDENED") = int{Program::kWidened};
}

}  // namespace logitd::python
