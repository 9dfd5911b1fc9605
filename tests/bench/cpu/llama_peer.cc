#include "tests/bench/cpu/llama_peer.h"

#include <llama.h>

#include <bit>
#include <memory>
#include <vector>

#include "kernels/rules/arrays.h"

namespace logitd::bench {
namespace {

using Chain = std::shared_ptr<llama_sampler>;

// Only the steps that the row uses. Filter and TopK end before the draw, and write no output.
Chain ChainFor(const cases::Parameters& row, const cases::Batch& batch) {
  Chain chain(llama_sampler_chain_init(llama_sampler_chain_default_params()), llama_sampler_free);
  const auto add = [&](llama_sampler* step) { llama_sampler_chain_add(chain.get(), step); };
  if (!row.bias.empty()) {
    std::vector<llama_logit_bias> biases;
    biases.reserve(row.bias.size());
    for (const auto& [token, bias] : row.bias)
      biases.push_back({static_cast<llama_token>(token), bias});
    add(llama_sampler_init_logit_bias(static_cast<int32_t>(batch.Vocabulary()),
                                      static_cast<int32_t>(biases.size()), biases.data()));
  }
  if (const auto history = static_cast<int32_t>(row.prompt.size() + row.output.size());
      history > 0) {
    add(llama_sampler_init_penalties(history, row.repetition_penalty, row.frequency_penalty,
                                     row.presence_penalty));
    for (const cases::Ids* tokens : {&row.prompt, &row.output}) {
      for (const int64_t token : *tokens) {
        llama_sampler_accept(chain.get(), static_cast<llama_token>(token));
      }
    }
  }
  if (row.temperature == 0) {
    add(llama_sampler_init_greedy());
    return chain;
  }
  if (row.top_k > 0) add(llama_sampler_init_top_k(static_cast<int32_t>(row.top_k)));
  if (row.top_p < 1) add(llama_sampler_init_top_p(row.top_p, 1));
  if (row.min_p > 0) add(llama_sampler_init_min_p(row.min_p, 1));
  if (row.temperature != 1) add(llama_sampler_init_temp(row.temperature));
  if (batch.operation == cases::Operation::kSample) add(llama_sampler_init_dist(1));
  return chain;
}

template <LogitdDtype kDtype>
void Fill(const void* logits, std::vector<llama_token_data>& candidates) {
  for (llama_token token = 0; llama_token_data & candidate : candidates) {
    candidate = {token, rules::ElementAt(logits, kDtype, token), 0};
    ++token;
  }
}

size_t FillAllowed(const cases::Matrix& logits, int64_t row, const std::vector<int32_t>& mask,
                   std::vector<llama_token_data>& candidates) {
  size_t size = 0;
  for (size_t word = 0; word < mask.size(); ++word) {
    for (auto bits = static_cast<uint32_t>(mask[word]); bits != 0; bits &= bits - 1) {
      const auto token = static_cast<llama_token>(word * 32 + std::countr_zero(bits));
      if (token >= logits.columns) break;
      candidates[size++] = {token, rules::ElementAt(logits.Address(row), logits.dtype, token), 0};
    }
  }
  return size;
}

void Forbid(const std::vector<int32_t>& words, std::vector<llama_token_data>& candidates) {
  const rules::RowMask mask = {
      .words = words.data(), .width = static_cast<int32_t>(words.size()), .present = true};
  for (llama_token_data& candidate : candidates) {
    if (!mask.Allows(candidate.id)) candidate.logit = -rules::kInfinity;
  }
}

}  // namespace

std::function<void()> LlamaPeer(const cases::Batch& batch, MaskRoute route) {
  const cases::Parameters& first = batch.rows[0];
  if (batch.operation == cases::Operation::kVerify || first.logprobs >= 0 || first.n > 1) return {};
  std::vector<Chain> chains;
  chains.reserve(batch.rows.size());
  for (const cases::Parameters& row : batch.rows) chains.push_back(ChainFor(row, batch));
  std::vector<llama_token_data> candidates(batch.logits.columns);
  return [&batch, route, chains, candidates]() mutable {
    const cases::Matrix& logits = batch.logits;
    const auto fill = logits.dtype == LOGITD_F32   ? Fill<LOGITD_F32>
                      : logits.dtype == LOGITD_F16 ? Fill<LOGITD_F16>
                                                   : Fill<LOGITD_BF16>;
    for (int64_t row = 0; row < logits.rows; ++row) {
      llama_token_data_array array = {candidates.data(), candidates.size(), -1, false};
      const int64_t mask = batch.mask_index.empty() ? row : batch.mask_index[row];
      const bool masked = !batch.masks.empty() && mask >= 0;
      if (masked && route == MaskRoute::kAllowedOnly) {
        array.size = FillAllowed(logits, row, batch.masks[mask], candidates);
      } else {
        fill(logits.Address(row), candidates);
        if (masked) Forbid(batch.masks[mask], candidates);
      }
      llama_sampler_apply(chains[row].get(), &array);
    }
  };
}

}  // namespace logitd::bench
