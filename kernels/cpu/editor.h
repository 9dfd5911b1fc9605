#pragma once

#include <array>
#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/cpu/row.h"
#include "kernels/cpu/scratch.h"
#include "kernels/rules/arrays.h"
#include "kernels/rules/parameters.h"

namespace logitd::cpu {

// Where a distribution comes from: a row of Sample or Filter, or a position of Verify.
struct Position {
  const LogitdMatrix& logits;
  const LogitdShaping& shaping;
  int64_t logits_row;
  int64_t row;  // Of the parameters.
  // Tokens that follow the output history.
  LogitdInts draft_ids = {};
  rules::ListSpan drafts = {};
};

// Applies masks, allow lists, bans, biases and penalties.
class Editor {
 public:
  // Opens and patches `row`, which uses this editor's memory until the next call. False if the
  // position has no valid mask.
  bool Open(const Position& at, Row& row);

 private:
  // One bit for each token, as in the caller's bitmasks, or for each slot of a row.
  class TokenSet {
   public:
    void Fill(int32_t vocabulary, int32_t word);
    void Assign(int32_t vocabulary, const rules::RowMask& mask);
    void Add(int32_t token) { words_[token >> 5] |= 1 << (token & 31); }
    void Remove(int32_t token) { words_[token >> 5] &= ~(1 << (token & 31)); }
    [[nodiscard]] bool Has(int32_t token) const {
      return ((words_[token >> 5] >> (token & 31)) & 1) != 0;
    }
    [[nodiscard]] uint64_t Group(int32_t group) const;
    [[nodiscard]] const int32_t* words() const { return words_.data(); }

   private:
    Scratch<int32_t> words_;
    int32_t size_ = 0;
  };

  // The words of the mask, less what the row's lists forbid.
  const int32_t* Restrict(const Position& at, const rules::RowMask& mask);
  void ChangeScores(const Position& at, Row& row);
  bool CollectBiases(const Position& at, const Row& row);
  bool CollectHistory(const Position& at, const Row& row, const rules::Penalties& penalties);

  int32_t vocabulary_ = 0;
  std::array<TokenSet, 2> allowed_sets_;  // Each allow list narrows one into the other.
  // The rest is by slot.
  TokenSet biased_;
  TokenSet seen_;
  TokenSet counted_;
  // Meaningful only for the slots in biased_ and counted_.
  Scratch<float> biases_;
  Scratch<uint32_t> counts_;
  Scratch<int32_t> live_groups_;
};

}  // namespace logitd::cpu
