// Reads a call's arrays: logits, parameters, lists of IDs and bitmasks.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/number.h"

namespace logitd::rules {

LOGITD_RULE int ElementBytes(int32_t dtype) { return dtype == LOGITD_F32 ? 4 : 2; }

LOGITD_RULE float FromBf16(uint16_t bits) { return BitCast<float>(uint32_t{bits} << 16); }

LOGITD_RULE float FromF16(uint16_t bits) {
  const uint32_t shifted = (bits & 0x7FFFU) << 13;
  const float magnitude = shifted >= 0x0F800000U ? BitCast<float>(shifted | 0x7F800000U)
                                                 : BitCast<float>(shifted) * 0x1p112F;
  return BitCast<float>(BitCast<uint32_t>(magnitude) | ((bits & 0x8000U) << 16));
}

LOGITD_RULE const void* RowData(const LogitdMatrix& matrix, int64_t row) {
  return static_cast<const char*>(matrix.data) +
         row * matrix.row_stride * ElementBytes(matrix.dtype);
}

LOGITD_RULE float ElementAt(const void* row, int32_t dtype, int64_t column) {
  if (dtype == LOGITD_F32) return static_cast<const float*>(row)[column];
  const uint16_t bits = static_cast<const uint16_t*>(row)[column];
  return dtype == LOGITD_F16 ? FromF16(bits) : FromBf16(bits);
}

LOGITD_RULE int32_t Vocabulary(const LogitdMatrix& logits, const LogitdShaping& shaping) {
  return static_cast<int32_t>(shaping.vocab_size > 0 ? shaping.vocab_size : logits.columns);
}

LOGITD_RULE int64_t At(const LogitdInts& ints, int64_t i) {
  return ints.wide ? static_cast<const int64_t*>(ints.data)[i]
                   : static_cast<const int32_t*>(ints.data)[i];
}

LOGITD_RULE void Put(const LogitdIntsOut& ints, int64_t i, int64_t value) {
  if (ints.wide) {
    static_cast<int64_t*>(ints.data)[i] = value;
  } else {
    static_cast<int32_t*>(ints.data)[i] = static_cast<int32_t>(value);
  }
}

LOGITD_RULE bool IsPresent(const uint8_t* present, int64_t row) {
  return present == nullptr || present[row] != 0;
}

LOGITD_RULE bool HasOwn(const LogitdReal& real, int64_t row) {
  return real.rows != nullptr && !real.indirect && IsPresent(real.present, row);
}

LOGITD_RULE bool HasOwn(const LogitdInteger& integer, int64_t row) {
  return integer.rows.data != nullptr && !integer.indirect && IsPresent(integer.present, row);
}

LOGITD_RULE float ValueFor(const LogitdReal& real, int64_t row) {
  if (real.indirect) return real.rows[0];
  return HasOwn(real, row) ? real.rows[row] : real.value;
}

LOGITD_RULE int64_t ValueFor(const LogitdInteger& integer, int64_t row) {
  if (integer.rows.data == nullptr) return integer.value;
  // Both are read in any case, so that on a GPU neither waits for the other.
  const bool is_given = IsPresent(integer.indirect ? nullptr : integer.present, row);
  const int64_t given = At(integer.rows, integer.indirect ? 0 : row);
  return is_given ? given : integer.value;
}

// One row's part of a LogitdLists. It is empty when absent or out of bounds.
struct ListSpan {
  int64_t start = 0;
  int64_t length = 0;
  bool present = false;
  bool valid = true;
};

LOGITD_RULE ListSpan SpanFor(const LogitdLists& lists, int64_t row) {
  if (!lists.given || !IsPresent(lists.present, row)) return {};
  const int64_t start =
      lists.starts.data != nullptr ? At(lists.starts, row) : row * lists.row_stride;
  const int64_t length = lists.lengths.data != nullptr ? At(lists.lengths, row) : lists.max_length;
  if (start < 0 || length < 0 || length > lists.max_length || start > lists.size - length) {
    return {.present = true, .valid = false};
  }
  return {.start = start, .length = length, .present = true};
}

LOGITD_RULE bool IsToken(int64_t id, int32_t vocabulary) { return id >= 0 && id < vocabulary; }

// One row's part of a LogitdBitmask.
struct RowMask {
  const int32_t* words = nullptr;
  int32_t width = 0;
  bool present = false;
  bool valid = true;

  // Of a present mask. Tokens past its end are not in it.
  [[nodiscard]] LOGITD_RULE uint32_t Word(int32_t index) const {
    return index < width ? static_cast<uint32_t>(words[index]) : 0;
  }

  [[nodiscard]] LOGITD_RULE bool Allows(int32_t token) const {
    return !present || ((Word(token >> 5) >> (token & 31)) & 1U) != 0;
  }
};

LOGITD_RULE RowMask MaskFor(const LogitdBitmask& bitmask, int64_t row) {
  if (bitmask.masks == 0 && bitmask.index.data == nullptr) return {};
  int64_t mask = bitmask.masks > 1 ? row : bitmask.masks - 1;
  if (bitmask.index.data != nullptr) mask = At(bitmask.index, row);
  if (mask < 0 || mask >= bitmask.masks) return {.valid = mask == -1};
  return {.words = bitmask.words + mask * bitmask.row_stride,
          .width = static_cast<int32_t>(Min<int64_t>(bitmask.width, LOGITD_MAX_COLUMNS / 32)),
          .present = true};
}

}  // namespace logitd::rules
