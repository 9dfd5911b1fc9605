"""The few calls of the CUDA driver that shared memory needs. ctypes keeps them compiler-free."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from logitd._fields import Array
from logitd.errors import RpcError

_PORTABLE = _POSIX_DESCRIPTOR = _ON_DEVICE = 1
_READ_WRITE = 3
_HOST_MEMORY, _DEVICE_MEMORY = 1, 2
_Copy2D = c_uint64 * 16  # CUDA_MEMCPY2D
_BUSY_SECONDS = 75e-6  # Half of a switch between processes.
_FLAT_UPLOADS = 15


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if result := getattr(_library(), name)(*arguments):
        text = ctypes.c_char_p()
        _library().cuGetErrorString(result, byref(text))
        raise RpcError("FAILED_PRECONDITION", f"CUDA: {name}: {(text.value or b'').decode()}")


class Gpu:
    """A device's primary context, which is the one that torch uses."""

    def __init__(self, index: int) -> None:
        self._device, self._context = c_int(), c_void_p()
        uuid = ctypes.create_string_buffer(16)
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(self._device), index)
        _call("cuDeviceGetUuid_v2", uuid, self._device)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        self.uuid = uuid.raw
        self._uploading: list[Any] = []
        self._was_flat, self._flat_uploads = False, 0

    def _call(self, name: str, *arguments: Any) -> None:
        current = c_void_p()
        _library().cuCtxGetCurrent(byref(current))
        if current.value == self._context.value:
            _call(name, *arguments)
            return
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call(name, *arguments)
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def synchronize(self) -> None:
        uploaded, self._uploading = self._uploading, []
        start = time.perf_counter()
        self._call("cuCtxSynchronize")
        if not self._was_flat and time.perf_counter() - start > _BUSY_SECONDS:
            self._flat_uploads = _FLAT_UPLOADS
        uploaded.clear()

    def uploader(self, to: Array, pinned: Array, stream: int) -> Callable[[], None]:
        """What queues the copy of an even number of bytes between two tensors.

        The driver gives a small flat copy to the compute engine, so the GPU switches from the
        server's process to this one. A caller that runs kernels gains by that early start, and one
        that runs none would lose two switches. So the copy goes as two rows, to the copy engine,
        unless a wait after such a copy has lately shown the caller's own work.
        """
        size, queue = pinned.nbytes, c_void_p(stream)
        self._was_flat = self._flat_uploads > 0
        call: tuple[Any, ...]
        if self._was_flat:
            self._flat_uploads -= 1
            ends = c_uint64(to.data_ptr()), c_void_p(pinned.data_ptr())
            call = ("cuMemcpyHtoDAsync_v2", *ends, c_size_t(size), queue)
        else:
            source = (0, 0, _HOST_MEMORY, pinned.data_ptr(), 0, 0, size // 2)
            target = (0, 0, _DEVICE_MEMORY, 0, to.data_ptr(), 0, size // 2)
            call = ("cuMemcpy2DAsync_v2", _Copy2D(*source, *target, size // 2, 2), queue)

        def upload() -> None:
            self._call(*call)
            self._uploading.append(pinned)

        return upload

    def pin(self, address: int, size: int) -> Callable[[], None]:
        """Returns what undoes it."""
        self._call("cuMemHostRegister_v2", c_void_p(address), c_size_t(size), _PORTABLE)

        def unpin() -> None:
            self.synchronize()
            self._call("cuMemHostUnregister", c_void_p(address))

        return unpin

    def map(self, descriptor: int, size: int) -> tuple[int, Callable[[], None]]:
        """The address of a server's memory in this process, and what unmaps it."""
        handle, address, length, zero = c_uint64(), c_uint64(), c_size_t(size), c_uint64(0)
        self._call(
            "cuMemImportFromShareableHandle", byref(handle), c_void_p(descriptor), _POSIX_DESCRIPTOR
        )
        try:
            self._call("cuMemAddressReserve", byref(address), length, zero, zero, zero)
            self._call("cuMemMap", address, length, zero, handle, zero)
        finally:
            self._call("cuMemRelease", handle)
        access = (c_int * 3)(_ON_DEVICE, self._device.value, _READ_WRITE)
        self._call("cuMemSetAccess", address, length, access, c_size_t(1))

        def unmap() -> None:
            self.synchronize()  # Kernels that use the memory may still be queued.
            self._call("cuMemUnmap", address, length)
            self._call("cuMemAddressFree", address, length)

        return address.value, unmap
