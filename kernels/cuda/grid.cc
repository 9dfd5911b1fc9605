#include "kernels/cuda/grid.h"

#include "kernels/cuda/tuning.h"

namespace logitd::cuda {
namespace {

constexpr int kFirstPtxWithClusters = 90;

int TeamSize(const Shape& shape, int multiprocessors, int largest_teams) {
  if (multiprocessors == 1 || shape.row_bytes <= kMaxBytesWithoutTeam) return 1;
  if (shape.rows <= largest_teams && shape.row_bytes > shape.splitting.bytes_for_largest_team)
    return kMaxTeam;
  // Clusters of more than two cannot be packed into quite all the multiprocessors.
  const auto room_for = [&](int team) {
    return multiprocessors - (team > 2 ? multiprocessors / 12 : 0);
  };
  const auto is_worth_doubling = [&](int team) {
    const int64_t blocks = shape.rows * team;
    const int64_t bytes = shape.row_bytes / team / 2;
    if (2 * blocks <= room_for(2 * team)) return bytes >= kMinBytesPerBlock;
    if (2 * blocks <= multiprocessors) return bytes >= kMinBytesPerCrowdedBlock;
    // Smaller parts even out a few waves of blocks, but should not spoil a single one.
    const bool starts_second_wave =
        blocks <= int64_t{kBlocksPerMultiprocessor} * room_for(team) &&
        2 * blocks > int64_t{kBlocksPerMultiprocessor} * room_for(2 * team);
    return bytes >= kMinBytesPerSharingBlock && blocks < int64_t{kFewBlocks} * multiprocessors &&
           (team == 1 || !starts_second_wave);
  };
  int team = shape.row_bytes > shape.splitting.bytes_for_pair ? 2 : 1;
  while (team < kPortableTeam && is_worth_doubling(team)) team *= 2;
  return team;
}

cudaLaunchAttribute ClusterOf(unsigned team) {
  return {.id = cudaLaunchAttributeClusterDimension, .val = {.clusterDim = {1, team, 1}}};
}

}  // namespace

size_t Grid::SharedBytes(int team) const {
  constexpr size_t kAlignment = 128;
  const size_t inboxes = team > 1 ? size_t{2} * team * kInboxBytesPerMember : 0;
  return (shared_bytes_ + kAlignment - 1) / kAlignment * kAlignment + inboxes;
}

cudaError_t Grid::FindRoom(Room& room) {
  int device = 0;
  if (const cudaError_t error = cudaGetDevice(&device)) return error;
  if (device >= kMaxDevices) return cudaErrorInvalidDevice;
  room = rooms_[device].load(std::memory_order_acquire);
  if (room.blocks > 0) return cudaSuccess;

  // The code that was loaded decides: a Hopper card may be running Ampere's PTX.
  cudaFuncAttributes attributes{};
  if (const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel_)) return error;
  int most_bytes = 0;
  if (const cudaError_t error =
          cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)) {
    return error;
  }
  most_bytes -= static_cast<int>(attributes.sharedSizeBytes);
  if (const cudaError_t error =
          cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes)) {
    return error;
  }
  room = {.blocks = 1};
  if (attributes.ptxVersion >= kFirstPtxWithClusters) {
    if (const cudaError_t error =
            cudaDeviceGetAttribute(&room.blocks, cudaDevAttrMultiProcessorCount, device)) {
      return error;
    }
    if (const cudaError_t error = CountLargestTeams(most_bytes, room.largest_teams)) return error;
  }
  rooms_[device].store(room, std::memory_order_release);
  return cudaSuccess;
}

// A block that asks for all the shared memory has a multiprocessor to itself.
cudaError_t Grid::CountLargestTeams(size_t most_bytes, int& teams) const {
  if (SharedBytes(kMaxTeam) > most_bytes) return cudaSuccess;
  if (const cudaError_t error =
          cudaFuncSetAttribute(kernel_, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)) {
    return error;
  }
  cudaLaunchConfig_t config{
      .gridDim = dim3(1, kMaxTeam), .blockDim = dim3(kThreads), .dynamicSmemBytes = most_bytes};
  int largest = 0;
  if (const cudaError_t error = cudaOccupancyMaxPotentialClusterSize(&largest, kernel_, &config)) {
    return error;
  }
  if (largest < kMaxTeam) return cudaSuccess;
  cudaLaunchAttribute cluster = ClusterOf(kMaxTeam);
  config.attrs = &cluster;
  config.numAttrs = 1;
  return cudaOccupancyMaxActiveClusters(&teams, kernel_, &config);
}

cudaError_t Grid::Launch(const void* job, const Shape& shape, cudaStream_t stream) {
  if (shape.rows == 0) return cudaSuccess;
  Room room{};
  if (const cudaError_t error = FindRoom(room)) return error;
  const bool is_hopper_or_later = room.blocks > 1;
  const int team = TeamSize(shape, room.blocks, room.largest_teams);

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (team > 1) attributes[count++] = ClusterOf(team);
  if (is_hopper_or_later) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(static_cast<unsigned>(shape.rows), team),
                                  .blockDim = dim3(kThreads),
                                  .dynamicSmemBytes = SharedBytes(team),
                                  .stream = stream,
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* argument = const_cast<void*>(job);
  return cudaLaunchKernelExC(&config, kernel_, &argument);
}

}  // namespace logitd::cuda
