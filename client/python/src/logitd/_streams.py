"""Open streams, which calls borrow. In grpcio a message on one costs less than a unary call."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import grpc

CONNECTIONS = 4
# A stream stays with one replica, so it is renewed for the load balancer to choose again.
_LIFE = 2.0
# A stream's deadline stands in for those of its calls, and is late by at most this share of one.
_LATENESS = 1 / 16
_MAX_IDLE = 16  # On each connection.
# grpc.aio says INTERNAL for any failed write. The server's own errors come in replies.
_BROKEN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL)


class Share(NamedTuple):
    """The StreamRequests for one connection, which are serialized as they are sent."""

    requests: Iterator[bytes]
    size: int


@contextlib.contextmanager
def _unless_broken() -> Iterator[None]:
    """What such a stream leaves unanswered is sent again."""
    try:
        yield
    except asyncio.InvalidStateError:  # From a write to a stream that has ended.
        pass
    except grpc.RpcError as error:
        if error.code() not in _BROKEN:
            raise


class Stream:
    """gRPC gives it a thread that takes its requests."""

    def __init__(self, stub: Any, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout
        self.is_clear = True  # Whether all that was sent has been answered.
        shares: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._shares = shares
        requests = itertools.chain.from_iterable(iter(shares.get, None))
        self.call = stub.Stream(requests, timeout=timeout)
        self.call.add_done_callback(lambda _: shares.put(None))

    def send(self, share: Share) -> None:
        self.is_clear = False
        self._shares.put(share.requests)

    def receive(self, share: Share) -> list[Any]:
        replies: list[Any] = []
        with _unless_broken():
            replies += itertools.islice(self.call, share.size)
        self.is_clear = len(replies) == share.size
        return replies


class AsyncStream:
    def __init__(self, stub: Any, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout
        self.is_clear = True
        self.call = stub.Stream(timeout=timeout)

    async def end(self) -> None:
        if self.is_clear:
            self.is_clear = False
            with _unless_broken():
                await self.call.done_writing()
                await self.call.code()

    async def exchange(self, share: Share) -> list[Any]:
        self.is_clear = False
        if share.size == 1:
            await self._write(share)
            return await self._read(share)
        _, replies = await asyncio.gather(self._write(share), self._read(share))
        return list(replies)

    async def _write(self, share: Share) -> None:
        with _unless_broken():
            for request in share.requests:
                await self.call.write(request)

    async def _read(self, share: Share) -> list[Any]:
        replies: list[Any] = []
        with _unless_broken():
            while (
                len(replies) < share.size and (reply := await self.call.read()) is not grpc.aio.EOF
            ):
                replies.append(reply)
        self.is_clear = len(replies) == share.size
        return replies


_Stream = TypeVar("_Stream", Stream, AsyncStream)


class Pool(Generic[_Stream]):
    """A stream serves one call at a time, so that no call waits behind another."""

    def __init__(self, kind: Callable[[Any, float], _Stream], stubs: Sequence[Any]) -> None:
        self._kind: Callable[[Any, float], _Stream] = kind
        self._stubs = stubs
        self._idle: list[list[_Stream]] = [[] for _ in stubs]
        self._borrowed = 0
        self._last_call = -_LIFE
        self._lock = threading.Lock()

    def pays(self, shares: Sequence[Share], timeout: float) -> bool:
        """Opening a stream for one message costs more than a unary call, unless others follow."""
        last, self._last_call = self._last_call, time.monotonic()
        return len(shares) > 1 or self._last_call - last < min(_LIFE, timeout * _LATENESS) / 8

    @contextlib.contextmanager
    def borrow(self, count: int, timeout: float) -> Iterator[list[_Stream]]:
        """Streams on different connections. Those that are not clear on exit are cancelled."""
        earliest = time.monotonic() + timeout
        slack = min(_LIFE, timeout * _LATENESS)
        with self._lock:
            connections = [(self._borrowed + i) % len(self._stubs) for i in range(count)]
            self._borrowed += count
        streams: list[_Stream] = []
        try:
            for connection in connections:
                stream = self._take(connection, earliest, earliest + slack * 1.01)
                streams.append(stream or self._kind(self._stubs[connection], timeout + slack))
            yield streams
        finally:
            with self._lock:
                self._borrowed -= count
                for connection, stream in zip(connections, streams, strict=False):
                    if stream.is_clear and len(self._idle[connection]) < _MAX_IDLE:
                        self._idle[connection].append(stream)
                    else:
                        stream.call.cancel()

    def _take(self, connection: int, earliest: float, latest: float) -> _Stream | None:
        with self._lock:
            while self._idle[connection]:
                stream = self._idle[connection].pop()
                if earliest <= stream.deadline <= latest and not stream.call.done():
                    return stream
                stream.call.cancel()
        return None
