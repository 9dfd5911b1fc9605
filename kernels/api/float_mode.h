#pragma once

#include <cfenv>

namespace logitd {

// While it lives, this thread rounds to nearest and keeps subnormals, as the rules assume.
// Frameworks that share the thread often have it flush them to zero.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&callers_);
    fesetmode(FE_DFL_MODE);
  }
  ~DefaultFloatMode() { fesetmode(&callers_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  femode_t callers_ = {};
};

}  // namespace logitd
