"""The clients of a logitd server."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import grpc

from logitd import _wire
from logitd._fields import Array
from logitd._memory import HOST
from logitd._operations import FILTER, SAMPLE, TOP_K, VERIFY, Operation, seconds
from logitd._request import Request
from logitd._split import Piece, split
from logitd.channel import Credentials, Dialer
from logitd.errors import InvalidArgumentError, RpcError
from logitd.results import Info
from logitd.sampler import Sampler
from logitd.v1 import sampler_pb2, sampler_pb2_grpc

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
_METHODS = {SAMPLE: "Sample", FILTER: "Filter", TOP_K: "TopK", VERIFY: "Verify"}

# Yields each RPC to make as (method, request, timeout), is sent its reply, and returns the result.
Exchange = Generator[tuple[str, bytes, float], Any, Any]


class _SerializedRequests:
    """A channel on which the generated stub sends requests that are bytes already."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel

    def unary_unary(self, method: str, response_deserializer: Any, **_: Any) -> Any:
        return self._channel.unary_unary(method, response_deserializer=response_deserializer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)


def _stub(channel: Any) -> Any:
    stub_class: Any = sampler_pb2_grpc.SamplerServiceStub
    return stub_class(_SerializedRequests(channel))


class _Protocol:
    """Everything about talking to a server except waiting for it, which the two clients do."""

    def __init__(self, target: str, timeout: float) -> None:
        try:
            self._timeout = seconds(timeout)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"timeout: {error}") from None
        self.target = target
        self._limits: sampler_pb2.Limits | None = None
        self.closed = False

    def info(self) -> Exchange:
        reply = yield "GetInfo", b"", self._timeout
        devices = [_members(device) for device in reply.devices]
        return Info(reply.version, reply.backend, devices, _members(reply.limits))

    def call(self, operation: Operation, source: Any, params: Any, options: Any) -> Exchange:
        request = Request(operation, HOST, source, params, options)
        deadline = time.monotonic() + (request.plan.timeout or self._timeout)
        limits = self._limits
        if limits is None:
            info = yield "GetInfo", b"", deadline - time.monotonic()
            limits = self._limits = info.limits
        latest: tuple[Piece, _wire.Encoder] | None = None

        def encode(piece: Piece) -> _wire.Encoder:
            nonlocal latest
            if latest is None or latest[0] is not piece:
                latest = piece, _wire.Encoder(request, piece.fields)
            return latest[1]

        method = _METHODS[operation]
        outputs = request.new_outputs()
        reasons = {}
        for piece in split(request, lambda part: _wire.load(request, part, encode(part), limits)):
            reply = yield method, encode(piece).serialize(), deadline - time.monotonic()
            _wire.read_reply(request, piece, reply, outputs)
            reasons.update({piece.rows.start + fault.row: fault.message for fault in reply.faults})
        return request.result(outputs, lambda _: reasons)

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Raises logitd's errors in place of gRPC's."""
        if self.closed:
            raise RpcError("CANCELLED", "the client is closed")
        try:
            yield
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InvalidArgumentError(error.details()) from None
            self._limits = None  # The next call may reach a server with other limits.
            message = f"logitd at {self.target}: {error.details()}"
            raise RpcError(error.code().name, message) from None


def _members(message: Any) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


class Client(Sampler):
    """Calls the server at `target`: "host:port" or "unix:path".

    `timeout` is each call's deadline in seconds, unless the call passes its own. A batch beyond the
    server's limits is sent in pieces, with the same result. Calls take turns over all the addresses
    of the target, and are retried when one is unavailable.
    """

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        credentials: Credentials | None = None,
    ) -> None:
        self._protocol = _Protocol(target, timeout)
        self._dialer = Dialer(target, credentials)
        self._channel = self._dialer.open(grpc)
        self._stub = _stub(self._channel)

    def info(self) -> Info:
        info: Info = self._drive(self._protocol.info())
        return info

    def close(self) -> None:
        self._protocol.closed = True
        self._channel.close()

    def _run(self, operation: Operation, source: Any, params: Params | None, options: Any) -> Any:
        return self._drive(self._protocol.call(operation, source, params, options))

    def _drive(self, exchange: Exchange) -> Any:
        reply = None
        with self._protocol.errors():
            while True:
                try:
                    method, request, timeout = exchange.send(reply)
                except StopIteration as finished:
                    return finished.value
                reply = getattr(self._stub, method)(request, timeout=timeout)


class AsyncClient:
    """`Client` for asyncio, for one event loop at a time.

    Leave the arrays of a call unchanged until it has returned.
    """

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        credentials: Credentials | None = None,
    ) -> None:
        self._protocol = _Protocol(target, timeout)
        self._dialer = Dialer(target, credentials)
        # A channel belongs to one event loop, so it is opened by the first call in that loop.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._channel: Any = None
        self._stub: Any = None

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
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _connected(self) -> Any:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._channel = self._dialer.open(grpc.aio)
            self._loop, self._stub = loop, _stub(self._channel)
        return self._stub

    async def _run(self, operation: Operation, source: Any, params: Any, options: Any) -> Any:
        return await self._drive(self._protocol.call(operation, source, params, options))

    async def _drive(self, exchange: Exchange) -> Any:
        reply = None
        with self._protocol.errors():
            while True:
                try:
                    method, request, timeout = exchange.send(reply)
                except StopIteration as finished:
                    return finished.value
                reply = await getattr(self._connected(), method)(request, timeout=timeout)
