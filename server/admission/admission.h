// Decides which requests the server takes on, by their number and by the memory that they need.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/admission/watchdog.h"

namespace logitd::admission {

struct Load {
  int64_t requests = 0;
  int64_t bytes = 0;
};

// A message exists more than once on its way: as gRPC's buffers and parsed, or as a call's outputs,
// as a message and serialized.
inline constexpr int64_t kRequestCopies = 2;
inline constexpr int64_t kReplyCopies = 3;

class Admission;

// A request's share of the budget. Keep it until the reply has left the process.
class Ticket {
 public:
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket();

  // Before the reply's memory is allocated. RESOURCE_EXHAUSTED if there is no room for it.
  absl::Status ReserveReply(int64_t reply_bytes);

  // Once only the caller can make progress, by taking its reply. If the ticket still lives after
  // the stall timeout, `cancel` runs on another thread; it must not destroy a ticket itself.
  void AwaitCaller(std::function<void()> cancel);

 private:
  friend class Admission;
  Ticket(Admission& admission, const void* owner, int64_t bytes)
      : admission_(admission), owner_(owner), bytes_(bytes) {}

  Admission& admission_;
  const void* const owner_;
  int64_t bytes_;
  Watchdog::Watch stall_;
};

// A request must leave as much free as its owner then holds, up to a quarter of the limit. So one
// owner never takes everything, and small requests still pass when large ones no longer do.
class Admission {
 public:
  Admission(Load limit, absl::Duration stall_timeout) : limit_(limit), stalls_(stall_timeout) {}

  // Before a message is parsed. `owner` is the stream, the local connection or the unary call that
  // it came by. RESOURCE_EXHAUSTED if there is no room; never blocks.
  absl::StatusOr<std::unique_ptr<Ticket>> Admit(const void* owner, int64_t message_bytes);

  [[nodiscard]] Load limit() const { return limit_; }
  [[nodiscard]] Load load() const;

 private:
  friend class Ticket;
  absl::Status Take(const void* owner, Load more);
  void Return(const void* owner, Load less);

  const Load limit_;
  Watchdog stalls_;
  mutable std::mutex mutex_;
  Load load_;
  std::unordered_map<const void*, Load> owners_;
};

}  // namespace logitd::admission
