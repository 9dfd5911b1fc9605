#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/api/backend.h"
#include "logitd/v1/sampler.pb.h"
#include "proto/wire/inline.h"
#include "proto/wire/tensor.h"

namespace logitd::rpc {

// The shared memory of the connection that a request came on.
struct Region {
  char* data = nullptr;
  size_t size = 0;
  Place place = Place::kPageable;
  int gpu = -1;  // Of Place::kDevice.
};

// A request, and whatever holds logits that are not in it.
struct Incoming {
  [[nodiscard]] std::optional<wire::Elsewhere> RegionBytes() const {
    return region ? std::optional(wire::Elsewhere{region->data, region->size}) : std::nullopt;
  }

  v1::StreamRequest request;
  size_t bytes = 0;     // On the wire.
  absl::Status parsed;  // The request is of no use unless this is OK.
  // The logits' `raw` field, where the transport received it. `owner` keeps that memory.
  std::optional<wire::Rope> raw;
  std::shared_ptr<void> owner;
  std::optional<Region> region;  // It must last until the reply.
};

struct LocatedLogits {
  wire::TensorView view;  // Its data may be read only through the chunks.
  std::vector<Chunk> chunks;
  int gpu = -1;
};

// `tensor` is the logits of incoming.request, and `field` their name.
absl::StatusOr<LocatedLogits> Locate(const v1::Tensor& tensor, const char* field,
                                     const Incoming& incoming, const v1::Limits& limits);

}  // namespace logitd::rpc
