#include "kernels/cuda/grid.h"

#include "kernels/cuda/tuning.h"

namespace logitd::cuda {
namespace {

constexpr int kFirstPtxWithClusters = 90;

int TeamSize(const Shape& shape, int room) {
  int team = kMaxTeam;
  // Beyond one block a multiprocessor, the members' common work costs more than they save.
  while (team > 1 && (shape.rows * team > room || team > shape.useful_team)) team /= 2;
  return team;
}

}  // namespace

cudaError_t Grid::TeamRoom(int& room) {
  int device = 0;
  if (const cudaError_t error = cudaGetDevice(&device)) return error;
  if (device >= kMaxDevices) return cudaErrorInvalidDevice;
  room = team_room_[device].load(std::memory_order_acquire);
  if (room > 0) return cudaSuccess;

  cudaFuncAttributes attributes{};
  int multiprocessors = 0;
  if (const cudaError_t error = cudaFuncSetAttribute(
          kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes_))) {
    return error;
  }
  if (const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel_)) return error;
  if (const cudaError_t error =
          cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device)) {
    return error;
  }
  // The code that was loaded decides: a Hopper card may be running Ampere's PTX.
  room = attributes.ptxVersion >= kFirstPtxWithClusters ? multiprocessors : 1;
  team_room_[device].store(room, std::memory_order_release);
  return cudaSuccess;
}

cudaError_t Grid::Launch(const void* job, const Shape& shape, cudaStream_t stream) {
  if (shape.rows == 0) return cudaSuccess;
  int room = 0;
  if (const cudaError_t error = TeamRoom(room)) return error;
  const bool is_hopper_or_later = room > 1;
  const auto team = static_cast<unsigned>(TeamSize(shape, room));

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (team > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {1, team, 1};
  }
  if (is_hopper_or_later) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(static_cast<unsigned>(shape.rows), team),
                                  .blockDim = dim3(kThreads),
                                  .dynamicSmemBytes = shared_bytes_,
                                  .stream = stream,
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* argument = const_cast<void*>(job);
  return cudaLaunchKernelExC(&config, kernel_, &argument);
}

}  // namespace logitd::cuda
