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
from logitd._memory import address_of, loaded_torch
from logitd.errors import InvalidArgumentError, RpcError, error_for
from logitd.v1 import sampler_pb2

_SIZE = struct.Struct("<I")
_READ_BYTES = 1 << 16
_ALIGNMENT = 256
_DEVICES = 'device is "cpu", or with torch dtypes also "cuda"'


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
        self._on_gpu = on_gpu
        self._socket = socket.socket(socket.AF_UNIX)
        self._undo: list[Callable[[], None]] = []
        weakref.finalize(self, _release, self._socket, self._undo).atexit = False
        self._lock = threading.Lock()
        self._unread = bytearray()
        self._number, self._id, self._is_owed = 0, b"", True
        self._was_quick = True
        self._poll_until, self._deadline = 0.0, time.perf_counter() + timeout
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable.register(self._socket, select.POLLOUT)
        self._socket.settimeout(timeout)
        uuid = gpu.uuid if gpu and on_gpu else b""
        request = sampler_pb2.OpenRegionRequest(bytes=size, on_gpu=on_gpu, gpu_uuid=uuid)
        try:
            self._socket.connect(path)
            self._send(b"", request.SerializeToString())
            first, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, 1)
            try:
                self._socket.setblocking(False)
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
        self.addresses = range(self.address, self.address + self.size)
        name = "__cuda_array_interface__" if opened.gpu_uuid else "__array_interface__"
        data = (self.address, False)
        setattr(self, name, {"shape": (self.size,), "typestr": "|u1", "data": data, "version": 3})

    def await_writes(self) -> None:
        if self.gpu is not None:
            self.gpu.synchronize()

    def exchange(
        self, request: bytes, logit_bytes: int, timeout: float, meanwhile: Callable[[], Any] = tuple
    ) -> tuple[bytes, Any]:
        """Sends a StreamRequest that lacks its ID. Gives the reply, and the result of `meanwhile`.

        For as long as a server with no queue needs, it polls instead of sleeping, unless the last
        call took longer.
        """
        start = time.perf_counter()
        if timeout <= 0 or not self._lock.acquire(True, timeout):
            raise RpcError("DEADLINE_EXCEEDED", "Deadline Exceeded")
        try:
            quick = (
                start
                + (500e-6 if self._on_gpu else 150e-6 + logit_bytes / 32e9)
                + len(request) / 1e9
            )
            self._poll_until = quick if self._was_quick else 0
            self._deadline = start + timeout
            if self._is_owed:  # A call that was cut short will yet be answered, under the last ID.
                self._number += 1
                self._id = sampler_pb2.StreamRequest(id=self._number).SerializeToString()
            self._is_owed = True
            self._send(self._id, request)
            done = meanwhile()
            reply = self._receive()
            # The ID comes first. A reply without one is for a request that could not be read.
            while not reply.startswith(self._id) and reply.startswith(self._id[:1]):
                reply = self._receive()
            self._is_owed = False
            self._was_quick = time.perf_counter() < quick
        except TimeoutError:
            raise RpcError("DEADLINE_EXCEEDED", "Deadline Exceeded") from None
        except OSError as error:
            raise RpcError("UNAVAILABLE", f"the buffer's server is gone: {error}") from None
        finally:
            self._lock.release()
        return reply, done

    def _await(self, poller: select.poll) -> None:
        while not poller.poll(0):
            now = time.perf_counter()
            if now >= self._deadline:
                raise TimeoutError("timed out")
            if now < self._poll_until:
                os.sched_yield()
            elif poller.poll(min(self._deadline - now, 3600) * 1000):
                return

    def _send(self, start: bytes, rest: bytes) -> None:
        """One message, in two parts."""
        start = _SIZE.pack(len(start) + len(rest)) + start
        part: bytes | memoryview
        try:
            for part in (start + rest,) if len(rest) < _READ_BYTES else (start, rest):
                while part:
                    try:
                        sent = self._socket.send(part)
                    except BlockingIOError:
                        self._await(self._writable)
                        continue
                    part = b"" if sent == len(part) else memoryview(part)[sent:]
        except BaseException:
            self._socket.close()  # Half a message may have gone.
            raise

    def _receive(self) -> bytes:
        unread = self._unread
        while len(unread) < 4 or len(unread) < (end := 4 + _SIZE.unpack_from(unread)[0]):
            self._await(self._readable)
            if not (more := self._socket.recv(_READ_BYTES)):
                raise ConnectionResetError("the connection has ended")
            if not unread and len(more) >= 4 and len(more) == 4 + _SIZE.unpack_from(more)[0]:
                return more[4:]
            unread += more
        message = bytes(unread[4:end])
        del unread[:end]
        return message


def _read_layout(torch: Any, layout: Any, on_gpu: bool) -> tuple[tuple[int, ...], Any, int]:
    """A shape and a dtype, and their bytes."""
    shape, dtype = layout
    shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if torch is None or not isinstance(dtype, torch.dtype):
        if on_gpu:
            raise ValueError(_DEVICES)
        dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 1 or size < 1 or getattr(dtype, "hasobject", False):
        raise ValueError("needs positive sizes and a dtype of numbers")
    return shape, dtype, size


def new_buffers(path: str, layouts: Any, device: Any, timeout: float) -> tuple[Region, list[Array]]:
    """Arrays in one region: NumPy's or torch's, as each dtype is one's or the other's."""
    torch = loaded_torch()
    try:
        device = torch.device(device) if torch is not None else device
        on_gpu = getattr(device, "type", None) == "cuda"
        if not on_gpu and str(device) != "cpu":
            raise ValueError(_DEVICES)
        layouts = [_read_layout(torch, layout, on_gpu) for layout in layouts]
        rooms = [-(-size // _ALIGNMENT) * _ALIGNMENT for _, _, size in layouts]
        if not 0 < sum(rooms) < 2**63:
            raise ValueError("needs at least one array, and fewer than 2^63 bytes")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"buffer: {error}") from None
    gpu = None
    if on_gpu or (torch is not None and torch.cuda.is_initialized()):
        current = torch.cuda.current_device()
        gpu = Gpu(device.index if on_gpu and device.index is not None else current)
    region = Region(path, sum(rooms), gpu, on_gpu, timeout)
    memory: Array = torch.as_tensor(region, device=device) if on_gpu else np.asarray(region)
    arrays = []
    for (shape, dtype, size), room in zip(layouts, rooms, strict=True):
        own, memory = memory[:size], memory[room:]
        if not on_gpu and not isinstance(dtype, np.dtype):
            own = torch.from_numpy(own)
        arrays.append(own.view(dtype).reshape(shape))
    return region, arrays
