#pragma once

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace logitd::client {

// Waking a thread costs as much as a short call, so a caller polls for a reply that is due soon. It
// sleeps instead if the last call was slow: under load, the server needs the cores more.
class Polling {
 public:
  // `quick` is how soon a server with no queue answers. Returns when to stop polling.
  absl::Time Begin(absl::Duration quick) {
    due_ = absl::Now() + quick;
    return was_quick_ ? due_ : absl::InfinitePast();
  }

  void End() { was_quick_ = absl::Now() < due_; }

 private:
  absl::Time due_;
  bool was_quick_ = true;
};

}  // namespace logitd::client
