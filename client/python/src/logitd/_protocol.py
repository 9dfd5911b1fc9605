"""Everything about talking to a server except waiting for it, which the two clients do."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import grpc

from logitd import _wire
from logitd._fields import Fields, Matrix
from logitd._memory import HOST, address_of, is_array
from logitd._operations import SAMPLE, VERIFY, Operation, flatten_chains, seconds
from logitd._reader import SCORES, read_shared
from logitd._region import Region, new_buffers
from logitd._repeat import new_repeat, repeat_key
from logitd._reply import outcome, parse, read_reply
from logitd._request import NO_PARAMS, Request
from logitd._split import Piece, split
from logitd._streams import CONNECTIONS, Share
from logitd.errors import InvalidArgumentError, RpcError
from logitd.results import Info, SampleResult
from logitd.v1 import sampler_pb2

_PIECE_BYTES = 4 << 20
_MAX_REPEATS = 1024
_METHODS = {"sample": "Sample", "filter": "Filter", "top_k": "TopK", "verify": "Verify"}


class Unary(NamedTuple):
    method: str
    request: bytes
    timeout: float


class Spread(NamedTuple):
    """The StreamRequests for each connection. Its answer is all the replies that came."""

    shares: list[Share]
    timeout: float


class Shared(NamedTuple):
    """Blocks on a region's connection."""

    work: Callable[[], Any]


# Yields errands, is sent the answer to each, and returns the result.
Exchange = Generator[Unary | Spread | Shared, Any, Any]


def _members(message: Any) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


def _send_inline(encoders: list[_wire.Encoder], deadline: float) -> Exchange:
    """What the streams leave unanswered goes as unary calls, which gRPC retries."""
    numbered = list(enumerate(encoders, 1))
    shares = [
        Share((encoder.enveloped(number) for number, encoder in own), len(own))
        for first in range(CONNECTIONS)
        if (own := numbered[first::CONNECTIONS])
    ]
    replies = {}
    if shares:
        for reply in (yield Spread(shares, deadline - time.monotonic())):
            if reply.error.code != grpc.StatusCode.UNAVAILABLE.value[0]:
                replies[reply.id] = outcome(reply, encoders[0].name)
    for number, encoder in numbered:
        if number not in replies:
            method = _METHODS[encoder.name]
            replies[number] = yield Unary(method, encoder.serialize(), deadline - time.monotonic())
    return [replies[number] for number in sorted(replies)]


def _send_shared(encoders: list[_wire.Encoder], region: Region, deadline: float) -> list[Any]:
    replies = []
    for encoder in encoders:
        timeout = deadline - time.monotonic()
        reply, _ = region.exchange(encoder.enveloped(), encoder.logit_bytes, timeout)
        replies.append(parse(reply, encoder.name))
    return replies


class Protocol:
    def __init__(self, target: str, timeout: float) -> None:
        try:
            self._timeout = seconds(timeout)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"timeout: {error}") from None
        self.target = target
        self._limits: sampler_pb2.Limits | None = None
        # Replaced and never changed, so that threads can read it without a lock.
        self._regions: tuple[weakref.ref[Region], ...] = ()
        self._identity = object()
        self._lock = threading.Lock()
        self.closed = False

    def info(self) -> Exchange:
        reply = yield Unary("GetInfo", b"", self._timeout)
        devices = [_members(device) for device in reply.devices]
        return Info(reply.version, reply.backend, devices, _members(reply.limits))

    def buffers(self, layouts: Any, device: Any) -> Exchange:
        info = yield Unary("GetInfo", b"", self._timeout)
        # On the caller's thread, whose current GPU it uses.
        region, arrays = new_buffers(info.region_socket, layouts, device, self._timeout)
        with self._lock:
            self._regions = (*(live for live in self._regions if live()), weakref.ref(region))
        return arrays

    def repeat(self, source: Any, params: Any, options: Fields) -> SampleResult | None:
        """Serves a Sample call on a buffer that is like an earlier one, or gives None."""
        if not self._regions or self.closed or not is_array(source):
            return None
        repeats = getattr(NO_PARAMS if params is None else params, "_repeats", None)
        known = repeats and repeats.get((self._identity, repeat_key(source, options)))
        return known(options) if known else None

    def call(self, operation: Operation, source: Any, params: Any, options: Any) -> Exchange:
        region, shared = self._locate(operation, source)
        addresses = region.addresses if region else None
        request = Request(operation, HOST, source, params, options, shared, addresses)
        timeout = request.plan.timeout or self._timeout
        deadline = time.monotonic() + timeout
        limits = self._limits
        if limits is None:
            info = yield Unary("GetInfo", b"", timeout)
            limits = self._limits = info.limits
        latest: tuple[Piece, _wire.Encoder] | None = None

        def encode(piece: Piece) -> _wire.Encoder:
            nonlocal latest
            if latest is None or latest[0] is not piece:
                latest = piece, _wire.encode(request, piece.fields, addresses)
            return latest[1]

        def load(piece: Piece) -> float:
            bulk = 0 if region else piece.fields["scores"].array.nbytes / _PIECE_BYTES
            return max(_wire.load(request, piece, encode(piece), limits), bulk)

        pieces = [(piece, encode(piece)) for piece in split(request, load)]
        encoders = [encoder for _, encoder in pieces]
        if region is None:
            replies = yield from _send_inline(encoders, deadline)
        else:
            replies = yield Shared(functools.partial(_send_shared, encoders, region, deadline))
        outputs = request.new_outputs()
        reasons = {}
        for (piece, _), reply in zip(pieces, replies, strict=True):
            read_reply(request, piece, reply, outputs)
            reasons.update({piece.rows.start + fault.row: fault.message for fault in reply.faults})
        if region and operation is SAMPLE and len(pieces) == 1:
            self._remember(request, region, timeout, limits.max_message_bytes)
        return request.result(outputs, lambda _: reasons)

    def _remember(self, request: Request, region: Region, timeout: float, max_bytes: int) -> None:
        # With their Params, since they keep its arrays alive, and so perhaps the region.
        repeats = (NO_PARAMS if request.params is None else request.params)._repeats
        if len(repeats) >= _MAX_REPEATS:
            repeats.clear()
        key = repeat_key(request.source, request.options)
        if key and (repeat := new_repeat(request, region, timeout, max_bytes)):
            repeats[self._identity, key] = repeat

    def _locate(self, operation: Operation, source: Any) -> tuple[Region | None, Matrix | None]:
        """The region that holds the logits, if the server can read them as they lie there."""
        if not self._regions or not is_array(source):
            return None, None
        source = flatten_chains(source) if operation is VERIFY else source
        address = address_of(source)
        for reference in self._regions:
            if (region := reference()) is not None and address in region.addresses:
                region.await_writes()  # Even if the logits have to be copied and sent inline.
                matrix = read_shared(source, SCORES)
                return (region, matrix) if matrix else (None, None)
        return None, None

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Raises logitd's errors in place of gRPC's."""
        if self.closed:
            raise RpcError("CANCELLED", "the client is closed")
        try:
            yield
        except RpcError:
            self._limits = None  # The next call may reach a server with other limits.
            raise
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InvalidArgumentError(error.details()) from None
            self._limits = None
            message = f"logitd at {self.target}: {error.details()}"
            raise RpcError(error.code().name, message) from None
