#include <cuda.h>
#include <dlfcn.h>

#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "proto/local/memory.h"

// Expands the name first, since cuda.h maps many to the symbols of their current versions.
#define LOGITD_QUOTE(name) #name
#define LOGITD_DRIVER(name)                                                                  \
  [] {                                                                                       \
    static const auto entry = reinterpret_cast<decltype(&name)>(Symbol(LOGITD_QUOTE(name))); \
    return entry;                                                                            \
  }()
#define LOGITD_TRY(name, ...)                                                             \
  if (const CUresult result = LOGITD_DRIVER(name)(__VA_ARGS__); result != CUDA_SUCCESS) { \
    return Failure(#name, result);                                                        \
  }

namespace logitd::local {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";
constexpr CUmemAllocationHandleType kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

void* Library() {
  static void* const library = dlopen(kLibrary, RTLD_NOW);
  return library;
}

void* Symbol(const char* name) { return dlsym(Library(), name); }

absl::Status Failure(const char* function, CUresult result) {
  const char* text = nullptr;
  LOGITD_DRIVER(cuGetErrorString)(result, &text);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kFailedPrecondition,
          absl::StrCat("CUDA: ", function, ": ", text != nullptr ? text : "unknown error")};
}

absl::Status Initialize() {
  if (Library() == nullptr) return absl::FailedPreconditionError("no NVIDIA driver was found");
  LOGITD_TRY(cuInit, 0);
  return absl::OkStatus();
}

std::string UuidOf(CUdevice device) {
  CUuuid uuid = {};
  LOGITD_DRIVER(cuDeviceGetUuid)(&uuid, device);
  return {uuid.bytes, sizeof(uuid.bytes)};
}

// Makes a context current until the result is destroyed.
[[nodiscard]] auto Enter(CUcontext context) {
  const bool pushed = LOGITD_DRIVER(cuCtxPushCurrent)(context) == CUDA_SUCCESS;
  return absl::MakeCleanup([pushed] {
    CUcontext popped = nullptr;
    if (pushed) LOGITD_DRIVER(cuCtxPopCurrent)(&popped);
  });
}

class DriverGpu final : public Gpu {
 public:
  DriverGpu(CUdevice device, CUcontext context)
      : location_{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        context_(context),
        uuid_(UuidOf(device)) {}

  [[nodiscard]] const std::string& uuid() const override { return uuid_; }

  [[nodiscard]] absl::StatusOr<Mapping> NewMemory(size_t bytes) const override {
    const auto scope = Enter(context_);
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes = kHandleType,
                                            .location = location_};
    size_t page = 0;
    LOGITD_TRY(cuMemGetAllocationGranularity, &page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    bytes = (bytes + page - 1) / page * page;
    CUmemGenericAllocationHandle handle = 0;
    LOGITD_TRY(cuMemCreate, &handle, bytes, &properties, 0);
    const absl::Cleanup release = [handle] { LOGITD_DRIVER(cuMemRelease)(handle); };
    absl::StatusOr<Mapping> mapping = Map(handle, bytes);
    if (!mapping.ok()) return mapping;
    // The pages may still hold another caller's logits.
    LOGITD_TRY(cuMemsetD8, reinterpret_cast<CUdeviceptr>(mapping->data.get()), 0, bytes);
    LOGITD_TRY(cuStreamSynchronize, nullptr);
    int descriptor = -1;
    LOGITD_TRY(cuMemExportToShareableHandle, &descriptor, handle, kHandleType, 0);
    mapping->descriptor = Descriptor(descriptor);
    return mapping;
  }

  [[nodiscard]] absl::StatusOr<Mapping> MapMemory(const Descriptor& descriptor,
                                                  size_t bytes) const override {
    const auto scope = Enter(context_);
    CUmemGenericAllocationHandle handle = 0;
    LOGITD_TRY(cuMemImportFromShareableHandle, &handle,
               reinterpret_cast<void*>(intptr_t{descriptor.get()}), kHandleType);
    const absl::Cleanup release = [handle] { LOGITD_DRIVER(cuMemRelease)(handle); };
    return Map(handle, bytes);
  }

  absl::Status Pin(Mapping& mapping) const override {
    const auto scope = Enter(context_);
    LOGITD_TRY(cuMemHostRegister, mapping.data.get(), mapping.size, CU_MEMHOSTREGISTER_PORTABLE);
    mapping.data = {mapping.data.get(), [context = context_, pages = mapping.data](char* start) {
                      const auto scope = Enter(context);
                      LOGITD_DRIVER(cuMemHostUnregister)(start);
                    }};
    return absl::OkStatus();
  }

  absl::Status Copy(void* to, const void* from, size_t bytes) const override {
    const auto scope = Enter(context_);
    LOGITD_TRY(cuMemcpy, reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
               bytes);
    LOGITD_TRY(cuStreamSynchronize, nullptr);
    return absl::OkStatus();
  }

  absl::Status Synchronize(std::optional<void*> stream) const override {
    CUcontext current = nullptr;
    LOGITD_TRY(cuCtxGetCurrent, &current);
    const auto wait = [&]() -> absl::Status {
      if (stream) {
        LOGITD_TRY(cuStreamSynchronize, static_cast<CUstream>(*stream));
      } else {
        LOGITD_TRY(cuCtxSynchronize);
      }
      return absl::OkStatus();
    };
    if (current != nullptr) {
      if (absl::Status status = wait(); !status.ok() || stream || current == context_)
        return status;
    }
    const auto scope = Enter(context_);
    return wait();
  }

 private:
  // The mapping keeps the memory alive, so the handle can be released.
  [[nodiscard]] absl::StatusOr<Mapping> Map(CUmemGenericAllocationHandle handle,
                                            size_t bytes) const {
    CUdeviceptr address = 0;
    LOGITD_TRY(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    const auto unmap = [context = context_, address, bytes](char* /*start*/) {
      const auto scope = Enter(context);
      LOGITD_DRIVER(cuMemUnmap)(address, bytes);
      LOGITD_DRIVER(cuMemAddressFree)(address, bytes);
    };
    Mapping mapping = {.data = {reinterpret_cast<char*>(address), unmap}, .size = bytes};
    LOGITD_TRY(cuMemMap, address, bytes, 0, handle, 0);
    const CUmemAccessDesc access = {location_, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    LOGITD_TRY(cuMemSetAccess, address, bytes, &access, 1);
    return mapping;
  }

  CUmemLocation location_;
  CUcontext context_;
  std::string uuid_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::WithIndex(int index) {
  if (absl::Status status = Initialize(); !status.ok()) return status;
  CUdevice device = 0;
  LOGITD_TRY(cuDeviceGet, &device, index);
  // Never released: the caller's own work may come to rely on it.
  CUcontext context = nullptr;
  LOGITD_TRY(cuDevicePrimaryCtxRetain, &context, device);
  return std::make_unique<DriverGpu>(device, context);
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::WithUuid(const std::string& uuid) {
  if (absl::Status status = Initialize(); !status.ok()) return status;
  int count = 0;
  LOGITD_TRY(cuDeviceGetCount, &count);
  for (int index = 0; index < count; ++index) {
    CUdevice device = 0;
    LOGITD_TRY(cuDeviceGet, &device, index);
    if (UuidOf(device) == uuid) return WithIndex(index);
  }
  return absl::FailedPreconditionError("this process cannot see the server's GPU");
}

std::unique_ptr<Gpu> Gpu::Current() {
  void* loaded = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
  if (loaded == nullptr) return nullptr;
  dlclose(loaded);
  CUcontext context = nullptr;
  CUdevice device = 0;
  if (LOGITD_DRIVER(cuCtxGetCurrent)(&context) != CUDA_SUCCESS || context == nullptr ||
      LOGITD_DRIVER(cuCtxGetDevice)(&device) != CUDA_SUCCESS) {
    return nullptr;
  }
  return std::make_unique<DriverGpu>(device, context);
}

}  // namespace logitd::local
