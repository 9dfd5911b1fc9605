// Bias and penalties: the steps that change single scores.
#pragma once

#include <cstdint>

#include "kernels/api/call.h"
#include "kernels/rules/number.h"
#include "kernels/rules/parameters.h"

namespace logitd::rules {

LOGITD_RULE bool HasEdits(const LogitdShaping& shaping) {
  return shaping.allowed_token_ids[0].given || shaping.allowed_token_ids[1].given ||
         shaping.banned_token_ids[0].given || shaping.banned_token_ids[1].given ||
         shaping.logit_bias[0].given || shaping.logit_bias[1].given || shaping.prompt_ids.given ||
         shaping.output_ids.given || shaping.prompt_mask.masks > 0 ||
         shaping.prompt_mask.index.data != nullptr;
}

// A bias of -inf is valid: it bans its token.
LOGITD_RULE bool IsBias(float bias) { return bias <= FLT_MAX; }

// A count of 0 leaves its token out of the history. A token's counts add up modulo 2^32.
LOGITD_RULE bool IsCount(int64_t count) { return count >= 0 && count <= INT32_MAX; }

// A token's bias starts at 0 and takes its finite value from each of the two lists.
LOGITD_RULE float AddBias(float bias, float more) { return Saturate(bias + more); }

// The score of an allowed token. `seen` means in the prompt or the output; `count` is the output's.
// A step that does not apply changes no value, so it needs no branch and the CPU can use vectors.
LOGITD_RULE float EditedScore(float logit, float bias, bool seen, uint32_t count,
                              const Penalties& penalties) {
  const float repetition = seen ? penalties.repetition : 1;
  float score = Saturate(logit + bias);
  score = Saturate(score > 0 ? score / repetition : score * repetition);
  score = Saturate(score - Saturate(penalties.frequency * static_cast<float>(count)));
  score = Saturate(score - (count > 0 ? penalties.presence : 0));
  return fabsf(logit) <= FLT_MAX ? score : logit;
}

}  // namespace logitd::rules
