"""The clients of a logitd server."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import grpc

from logitd._fields import Array
from logitd._operations import FILTER, SAMPLE, TOP_K, VERIFY, Operation
from logitd._protocol import Exchange, Protocol, Shared, Spread, Unary
from logitd._streams import CONNECTIONS, AsyncStream, Pool, Stream
from logitd.channel import Credentials, Dialer
from logitd.results import Info
from logitd.sampler import Sampler
from logitd.v1 import sampler_pb2_grpc

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import Unpack

    from logitd.options import (
        FilterOptions,
        IdLists,
        Integers,
        Params,
        SampleOptions,
        Scores,
        TopKOptions,
        VerifyOptions,
    )
    from logitd.results import SampleResult, TopKResult, VerifyResult

DEFAULT_TARGET = "127.0.0.1:50051"
DEFAULT_TIMEOUT = 30.0

Layouts = Sequence[tuple[int | Sequence[int], Any]]


class _SerializedRequests:
    """A channel on which the generated stub sends requests that are bytes already."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def unary_unary(self, method: str, response_deserializer: Any, **_: Any) -> Any:
        return self._channel.unary_unary(method, response_deserializer=response_deserializer)

    def stream_stream(self, method: str, response_deserializer: Any, **_: Any) -> Any:
        return self._channel.stream_stream(method, response_deserializer=response_deserializer)


def _stub(channel: Any) -> Any:
    stub_class: Any = sampler_pb2_grpc.SamplerServiceStub
    return stub_class(_SerializedRequests(channel))


class Client(Sampler):
    """Calls the server at `target`: "host:port" or "unix:path".

    `timeout` is each call's deadline in seconds, unless the call passes its own. A batch beyond the
    server's limits is sent in pieces, with the same result. Calls are spread over all the addresses
    of the target, and are retried when one is unavailable.
    """

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        credentials: Credentials | None = None,
    ) -> None:
        self._protocol = Protocol(target, timeout)
        self._dialer = Dialer(target, credentials)
        self._channel = self._dialer.open(grpc)
        self._stub = _stub(self._channel)
        # They connect when a call first needs them.
        self._spare = [self._dialer.open(grpc, for_streams=True) for _ in range(CONNECTIONS)]
        self._streams = Pool(Stream, [_stub(channel) for channel in self._spare])

    def buffer(self, shape: int | Sequence[int], dtype: Any, device: Any = "cpu") -> Array:
        """A zeroed array in memory that is shared with a server on this machine.

        Logits that lie in it, or in a view of it, are not sent. It is a tensor if `dtype` is
        torch's, and then `device` may be a GPU. Calls first wait for the GPU's queued work, and
        take turns on one buffer. It is freed with its last view, and does not survive its server.
        """
        return self.buffers([(shape, dtype)], device)[0]

    def buffers(self, layouts: Layouts, device: Any = "cpu") -> list[Array]:
        """Several arrays in one buffer, each given as (shape, dtype).

        A `bitmask`, `prompt_mask` or `draft_probs` in the buffer of the logits is not sent either.
        """
        arrays: list[Array] = self._drive(self._protocol.buffers(layouts, device))
        return arrays

    def info(self) -> Info:
        info: Info = self._drive(self._protocol.info())
        return info

    def close(self) -> None:
        self._protocol.closed = True
        for channel in (self._channel, *self._spare):
            channel.close()

    def _run(self, operation: Operation, source: Any, params: Params | None, options: Any) -> Any:
        if operation is SAMPLE and (result := self._protocol.repeat(source, params, options)):
            return result
        return self._drive(self._protocol.call(operation, source, params, options))

    def _drive(self, exchange: Exchange) -> Any:
        reply = None
        with self._protocol.errors():
            while True:
                try:
                    errand = exchange.send(reply)
                except StopIteration as finished:
                    return finished.value
                reply = self._do(errand)

    def _do(self, errand: Unary | Spread | Shared) -> Any:
        if isinstance(errand, Unary):
            return getattr(self._stub, errand.method)(errand.request, timeout=errand.timeout)
        if isinstance(errand, Shared):
            return errand.work()
        if not self._streams.pays(*errand):
            return []
        with self._streams.borrow(len(errand.shares), errand.timeout) as streams:
            pairs = list(zip(streams, errand.shares, strict=True))
            for stream, share in pairs:
                stream.send(share)
            return [reply for stream, share in pairs for reply in stream.receive(share)]


class AsyncClient:
    """`Client` for asyncio, for one event loop at a time.

    Leave the arrays of a call unchanged until it has returned. In an `async with` block, frequent
    calls are faster, since they reuse open streams.
    """

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        credentials: Credentials | None = None,
    ) -> None:
        self._protocol = Protocol(target, timeout)
        self._dialer = Dialer(target, credentials)
        # A channel belongs to one event loop, so it is opened by the first call in that loop.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._channel: Any = None
        self._stub: Any = None
        self._spare: list[Any] = []
        self._streams = Pool(AsyncStream, [])
        # Only then may streams stay open: gRPC logs errors for one that outlives its loop.
        self._will_close = False

    async def buffer(self, shape: int | Sequence[int], dtype: Any, device: Any = "cpu") -> Array:
        """See `Client.buffer`."""
        return (await self.buffers([(shape, dtype)], device))[0]

    async def buffers(self, layouts: Layouts, device: Any = "cpu") -> list[Array]:
        """See `Client.buffers`."""
        arrays: list[Array] = await self._drive(self._protocol.buffers(layouts, device))
        return arrays

    async def sample(
        self, logits: Scores, params: Params | None = None, **options: Unpack[SampleOptions]
    ) -> SampleResult:
        """See `Sampler.sample`."""
        result: SampleResult = await self._run(SAMPLE, logits, params, options)
        return result

    async def filter(
        self, logits: Scores, params: Params | None = None, **options: Unpack[FilterOptions]
    ) -> Array:
        """See `Sampler.filter`."""
        return await self._run(FILTER, logits, params, options)

    async def top_k(
        self, scores: Scores, k: Integers, **options: Unpack[TopKOptions]
    ) -> TopKResult:
        """See `Sampler.top_k`."""
        result: TopKResult = await self._run(TOP_K, scores, None, {"k": k, **options})
        return result

    async def verify(
        self,
        logits: Scores,
        draft_ids: IdLists,
        params: Params | None = None,
        **options: Unpack[VerifyOptions],
    ) -> VerifyResult:
        """See `Sampler.verify`."""
        result: VerifyResult = await self._run(
            VERIFY, logits, params, {"draft_ids": draft_ids, **options}
        )
        return result

    async def info(self) -> Info:
        """See `Sampler.info`."""
        info: Info = await self._drive(self._protocol.info())
        return info

    async def close(self) -> None:
        """Releases the connection."""
        self._protocol.closed = True
        if self._loop is asyncio.get_running_loop():
            for channel in (self._channel, *self._spare):
                await channel.close()

    async def __aenter__(self) -> Self:
        self._will_close = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _connected(self) -> Any:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._channel = self._dialer.open(grpc.aio)
            self._spare = [
                self._dialer.open(grpc.aio, for_streams=True) for _ in range(CONNECTIONS)
            ]
            self._streams = Pool(AsyncStream, [_stub(channel) for channel in self._spare])
            self._loop, self._stub = loop, _stub(self._channel)
        return self._stub

    async def _run(self, operation: Operation, source: Any, params: Any, options: Any) -> Any:
        return await self._drive(self._protocol.call(operation, source, params, options))

    async def _drive(self, exchange: Exchange) -> Any:
        reply = None
        with self._protocol.errors():
            while True:
                try:
                    errand = exchange.send(reply)
                except StopIteration as finished:
                    return finished.value
                reply = await self._do(errand)

    async def _do(self, errand: Unary | Spread | Shared) -> Any:
        stub = self._connected()
        if isinstance(errand, Unary):
            return await getattr(stub, errand.method)(errand.request, timeout=errand.timeout)
        if isinstance(errand, Shared):
            return await asyncio.to_thread(errand.work)
        is_lone = len(errand.shares) == 1
        if not self._streams.pays(*errand) or (is_lone and not self._will_close):
            return []
        with self._streams.borrow(len(errand.shares), errand.timeout) as streams:
            if is_lone:
                return await streams[0].exchange(errand.shares[0])
            shares = await asyncio.gather(*map(AsyncStream.exchange, streams, errand.shares))
            if not self._will_close:
                await asyncio.gather(*map(AsyncStream.end, streams))
            return [reply for replies in shares for reply in replies]
