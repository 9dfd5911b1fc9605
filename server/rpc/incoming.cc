#include "server/rpc/incoming.h"

#include <cstdint>

#include "absl/strings/str_cat.h"

namespace logitd::rpc {
namespace {

// Stands for logits in several chunks: aligned, and so far from real memory that no output seems
// to overlap them.
constexpr uintptr_t kScattered = uintptr_t{1} << 60;

absl::StatusOr<Chunk> InRegion(const v1::RegionSpan& span, const char* field,
                               const Incoming& incoming, const v1::Limits& limits) {
  const absl::StatusOr<wire::Elsewhere> found = wire::Within(incoming.RegionBytes(), span, field);
  if (!found.ok()) return found.status();
  // It bounds a lane's staging memory.
  if (span.size() > static_cast<uint64_t>(limits.max_message_bytes())) {
    return absl::OutOfRangeError(absl::StrCat(field, " has ", span.size(),
                                              " bytes, but max_message_bytes is ",
                                              limits.max_message_bytes()));
  }
  return Chunk{found->data, found->bytes, incoming.region->place};
}

}  // namespace

absl::StatusOr<LocatedLogits> Locate(const v1::Tensor& tensor, const char* field,
                                     const Incoming& incoming, const v1::Limits& limits) {
  LocatedLogits logits;
  std::optional<wire::Elsewhere> elsewhere;
  if (tensor.has_region()) {
    const absl::StatusOr<Chunk> chunk = InRegion(tensor.region(), field, incoming, limits);
    if (!chunk.ok()) return chunk.status();
    logits.chunks = {*chunk};
    logits.gpu = incoming.region->gpu;
    elsewhere = {chunk->data, chunk->bytes};
  } else if (incoming.raw) {
    logits.chunks.reserve(incoming.raw->size());
    for (const absl::string_view part : *incoming.raw) {
      logits.chunks.push_back({part.data(), part.size()});
    }
    elsewhere = {reinterpret_cast<const void*>(kScattered), TotalBytes(logits.chunks)};
  }
  const absl::StatusOr<wire::TensorView> view = wire::View(tensor, field, elsewhere);
  if (!view.ok()) return view.status();
  logits.view = *view;
  if (!elsewhere) {
    logits.chunks = {
        {view->data, static_cast<size_t>(view->Extent()) * wire::ElementBytes(view->dtype)}};
  }
  if (view->Extent() == 0) logits.chunks.clear();
  return logits;
}

}  // namespace logitd::rpc
