#include "tests/bench/cpu/llama_peer.h"

namespace logitd::bench {

std::function<void()> LlamaPeer(const cases::Batch& /*batch*/, MaskRoute /*route*/) { return {}; }

}  // namespace logitd::bench
