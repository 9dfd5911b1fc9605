"""Memory shared with a server on this machine, and the connection that it belongs to."""

from __future__ import annotations

import math
import mmap
import operator
import os
import select
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from logitd._driver import Gpu
from logitd._fields import Array
from logitd._memory import loaded_torch
from logitd.errors import InvalidArgumentError, RpcError, error_for
from logitd.v1 import sampler_pb2

_SIZE = struct.Struct("<I")
_READ_BYTES = 1 << 16


def address_of(array: Array) -> int:
    if isinstance(array, np.ndarray):
        return int(array.__array_interface__["data"][0])
    return int(array.data_ptr())


def _release(connection: socket.socket, undo: list[Callable[[], None]]) -> None:
    with connection:
        for step in reversed(undo):
            step()


class Region:
    """The arrays that view it keep it alive, and the server frees it when they are gone."""

    def __init__(self, path: str, size: int, gpu: Gpu | None, on_gpu: bool, timeout: float) -> None:
        if not path:
            raise RpcError("FAILED_PRECONDITION", "this server offers no shared memory")
        self.gpu = gpu
        self._socket = socket.socket(socket.AF_UNIX)
        self._undo: list[Callable[[], None]] = []
        weakref.finalize(self, _release, self._socket, self._undo).atexit = False
        self._lock = threading.Lock()
        self._unread = bytearray()
        self._last_id = 0
        self._was_quick = True
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._socket.settimeout(timeout)
        uuid = gpu.uuid if gpu and on_gpu else b""
        request = sampler_pb2.OpenRegionRequest(bytes=size, on_gpu=on_gpu, gpu_uuid=uuid)
        try:
            self._socket.connect(path)
            self._send(request.SerializeToString())
            first, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, 1)
            try:
                self._unread += first
                self._map(sampler_pb2.OpenRegionResponse.FromString(self._receive()), descriptors)
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)
        except OSError as error:
            raise RpcError(
                "FAILED_PRECONDITION",
                "shared memory needs the server's machine and the right to use its "
                f"--region_socket: {path}: {error}",
            ) from None

    def _map(self, opened: sampler_pb2.OpenRegionResponse, descriptors: list[int]) -> None:
        if opened.HasField("error"):
            raise error_for(opened.error.code, opened.error.message)
        self.size = opened.bytes
        if self.gpu and opened.gpu_uuid:
            self.address, unmap = self.gpu.map(descriptors[0], self.size)
            self._undo.append(unmap)
        else:
            pages = mmap.mmap(descriptors[0], self.size)
            self._undo.append(pages.close)
            self.address = address_of(np.frombuffer(pages, np.uint8))
            if self.gpu:
                self._undo.append(self.gpu.pin(self.address, self.size))
        name = "__cuda_array_interface__" if opened.gpu_uuid else "__array_interface__"
        data = (self.address, False)
        setattr(self, name, {"shape": (self.size,), "typestr": "|u1", "data": data, "version": 3})

    def exchange(
        self, operation: bytes, timeout: float, quick: float = 0
    ) -> sampler_pb2.StreamResponse:
        """Sends a StreamRequest that lacks its ID, once the GPU has done what it was given.

        For `quick` seconds it polls instead of sleeping, unless the last call took longer.
        """
        if self.gpu is not None:
            self.gpu.synchronize()
        if timeout <= 0 or not self._lock.acquire(timeout=timeout):
            raise RpcError("DEADLINE_EXCEEDED", "Deadline Exceeded")
        try:
            if self._socket.gettimeout() != timeout:
                self._socket.settimeout(timeout)
            self._last_id = number = self._last_id % 127 + 1  # One byte, as field 1.
            self._send(b"\x08%c%b" % (number, operation))
            until = time.perf_counter() + quick
            while self._was_quick and time.perf_counter() < until and not self._poller.poll(0):
                os.sched_yield()
            # Calls that were interrupted have left their replies here.
            reply = sampler_pb2.StreamResponse.FromString(self._receive())
            while reply.id not in (number, 0):
                reply = sampler_pb2.StreamResponse.FromString(self._receive())
            self._was_quick = time.perf_counter() < until
        except TimeoutError:
            raise RpcError("DEADLINE_EXCEEDED", "Deadline Exceeded") from None
        except OSError as error:
            raise RpcError("UNAVAILABLE", f"the buffer's server is gone: {error}") from None
        finally:
            self._lock.release()
        if reply.HasField("error"):
            raise error_for(reply.error.code, reply.error.message)
        return reply

    def _send(self, message: bytes) -> None:
        try:
            self._socket.sendall(_SIZE.pack(len(message)) + message)
        except BaseException:
            self._socket.close()  # Half a message may have gone.
            raise

    def _receive(self) -> bytes:
        unread = self._unread
        while len(unread) < 4 or len(unread) < (end := 4 + _SIZE.unpack_from(unread)[0]):
            if not (more := self._socket.recv(_READ_BYTES)):
                raise ConnectionResetError("the connection has ended")
            unread += more
        message = bytes(unread[4:end])
        del unread[:end]
        return message


def new_buffer(
    path: str, shape: Any, dtype: Any, device: Any, timeout: float
) -> tuple[Region, Array]:
    """A NumPy array or a torch tensor, as the dtype is one's or the other's."""
    torch = loaded_torch()
    is_torch = torch is not None and isinstance(dtype, torch.dtype)
    try:
        shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        dtype = dtype if is_torch else np.dtype(dtype)
        device = torch.device(device) if is_torch else device
    except (TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"buffer: {error}") from None
    size = math.prod(shape) * dtype.itemsize
    on_gpu = is_torch and device.type == "cuda"
    if min(shape, default=0) < 1 or not 0 < size < 2**63 or getattr(dtype, "hasobject", False):
        raise InvalidArgumentError("buffer: needs positive sizes and a dtype of numbers")
    if not on_gpu and str(device) != "cpu":
        raise InvalidArgumentError('buffer: device is "cpu", or with a torch dtype also "cuda"')
    gpu = None
    if on_gpu or (torch is not None and torch.cuda.is_initialized()):
        current = torch.cuda.current_device()
        gpu = Gpu(device.index if on_gpu and device.index is not None else current)
    region = Region(path, size, gpu, on_gpu, timeout)
    memory: Array = torch.as_tensor(region, device=device) if on_gpu else np.asarray(region)
    if is_torch and not on_gpu:
        memory = torch.from_numpy(memory)
    return region, memory[:size].view(dtype).reshape(shape)
