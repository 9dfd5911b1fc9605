#include "server/admission/admission.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace logitd::admission {
namespace {

// A call's own structures, here and in gRPC.
constexpr int64_t kOverheadBytes = 32 << 10;

bool Fits(int64_t more, int64_t owned, int64_t used, int64_t limit) {
  return limit - used - more >= std::min(owned, limit / 4);
}

}  // namespace

Ticket::~Ticket() { admission_.Return(owner_, {.requests = 1, .bytes = bytes_}); }

absl::Status Ticket::ReserveReply(int64_t reply_bytes) {
  const int64_t bytes = kReplyCopies * reply_bytes;
  absl::Status status = admission_.Take(owner_, {.bytes = bytes});
  if (status.ok()) bytes_ += bytes;
  return status;
}

void Ticket::AwaitCaller(std::function<void()> cancel) {
  stall_ = admission_.stalls_.Start(std::move(cancel));
}

absl::StatusOr<std::unique_ptr<Ticket>> Admission::Admit(const void* owner, int64_t message_bytes) {
  const int64_t bytes = kOverheadBytes + kRequestCopies * message_bytes;
  if (absl::Status status = Take(owner, {.requests = 1, .bytes = bytes}); !status.ok()) {
    return status;
  }
  return std::unique_ptr<Ticket>(new Ticket(*this, owner, bytes));
}

Load Admission::load() const {
  const std::lock_guard lock(mutex_);
  return load_;
}

absl::Status Admission::Take(const void* owner, Load more) {
  const std::lock_guard lock(mutex_);
  const auto known = owners_.find(owner);
  const Load owned = known == owners_.end() ? Load{} : known->second;
  if (more.requests > 0 && !Fits(more.requests, owned.requests, load_.requests, limit_.requests)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is overloaded: it holds ", load_.requests, " requests"));
  }
  if (!Fits(more.bytes, owned.bytes + more.bytes, load_.bytes, limit_.bytes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is overloaded: this request needs ", more.bytes,
                     " more bytes, and ", load_.bytes, " of ", limit_.bytes, " are taken"));
  }
  owners_[owner] = {owned.requests + more.requests, owned.bytes + more.bytes};
  load_ = {load_.requests + more.requests, load_.bytes + more.bytes};
  return absl::OkStatus();
}

void Admission::Return(const void* owner, Load less) {
  const std::lock_guard lock(mutex_);
  Load& owned = owners_[owner];
  owned = {owned.requests - less.requests, owned.bytes - less.bytes};
  if (owned.requests == 0) owners_.erase(owner);
  load_ = {load_.requests - less.requests, load_.bytes - less.bytes};
}

}  // namespace logitd::admission
