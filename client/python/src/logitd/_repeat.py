"""Repeats a Sample call on a shared buffer, reading and encoding only what can have changed.

While the same arrays come again, even that is left to a program of the native extension.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from logitd._fields import Array, Fields
from logitd._landing import Block, Landing
from logitd._memory import HOST, address_of, is_array
from logitd._operations import SAMPLE, STEP_OPTIONS
from logitd._program import new_program
from logitd._reader import Reader
from logitd._region import Region
from logitd._reply import parse, read_output
from logitd._request import (
    SEEDING,
    Request,
    fresh_seed,
    needs_seed,
    read_options,
    require_offsets,
)
from logitd._wire import Encoder
from logitd.errors import RpcError
from logitd.options import TokenLists
from logitd.results import SampleResult

_SCALARS = frozenset([int, float, bool, str])
_MAX_PROGRAMS = 16
_MASKS = frozenset(["bitmask", "mask_index"])  # Which masks are sent depends on the index.


class _Program(NamedTuple):
    native: Any
    needs_seed: bool


def _layout(array: Array) -> tuple[Any, ...]:
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.shape, array.strides, array.dtype
    return array.data_ptr(), array.shape, array.stride(), array.dtype


def repeat_key(source: Array, options: Fields) -> tuple[Any, ...] | None:
    """Equal for the calls, under one Params, that one Repeat serves. None if none can."""
    key = [*_layout(source)]
    for name, value in options.items():
        if value is None:
            continue
        key.append(name)
        if name not in STEP_OPTIONS:
            if type(value) not in _SCALARS:
                return None
            key += (type(value), value)
    return tuple(key)


def _is_counter(name: str, value: Any) -> bool:
    return type(value) is int and name in SEEDING and 0 <= value < 2**64


def _signature(options: Fields) -> tuple[tuple[Any, ...] | None, list[int]]:
    """Equal while only the counters and the arrays' contents change, or None; and the counters."""
    signature: list[Any] = []
    counters = []
    for name, value in options.items():
        kind = type(value)
        if _is_counter(name, value):
            counters.append(value)
            signature.append(None)
        elif kind in _SCALARS:
            signature.append((kind, value))
        elif value is not None:
            signature.append(kind)
            for member in vars(value).values() if kind is TokenLists else (value,):
                if member is None or type(member) is int:
                    signature.append(member)
                elif is_array(member):
                    signature.append(_layout(member))
                else:
                    return None, counters
    return tuple(signature), counters


def _arrays_in(value: Any) -> Iterator[Array]:
    """Of an option or a field."""
    if isinstance(value, TokenLists | list | tuple):
        for member in vars(value).values() if isinstance(value, TokenLists) else value:
            yield from _arrays_in(member)
    elif is_array(value):
        yield value


def new_repeat(request: Request, region: Region, timeout: float, max_bytes: int) -> Repeat | None:
    """None if the shape of an output depends on an array."""
    given = request.params._options if request.params is not None else {}
    arrays = {
        name: option for name, option in given.items() if any(True for _ in _arrays_in(option))
    }
    if not request.plan.is_current and not arrays.keys() <= STEP_OPTIONS:
        return None
    return Repeat(request, region, arrays, timeout, max_bytes)


class Repeat:
    """It keeps neither the logits nor anything else that was passed by name alive."""

    def __init__(
        self, request: Request, region: Region, arrays: Fields, timeout: float, max_bytes: int
    ) -> None:
        """`arrays` holds the options in Params whose contents can change."""
        plan, scores = request.plan, request.scores
        self._region = weakref.ref(region)
        self._timeout, self._max_bytes = timeout, max_bytes
        self._shape = scores.rows, scores.rows, scores.columns
        # The options that had to be converted, and the fields whose encoding is not their array.
        self._reread = {} if plan.is_current else arrays
        fields = {name: field for name, field in plan.fields.items() if name not in self._reread}
        again = {
            name
            for name in fields.keys() & arrays
            if Encoder(SAMPLE.name, region.addresses, {name: fields[name]}).stale
        }
        if request.option("mask_index") is not None:
            again |= _MASKS & fields.keys()
        self._seeding = {name: fields[name] for name in SEEDING if name in fields}
        self._again = {name: fields.pop(name) for name in again}
        self._fixed = Encoder(SAMPLE.name, region.addresses, fields | {"scores": scores})
        given = request.params._options if request.params is not None else {}
        self._seed, self._offset = given.get("seed"), given.get("offset")
        self._raises = plan.raises
        self._failed_token = plan.fields.get("failed_token", -1)
        self._outputs = plan.outputs
        self._landing = Landing(request.source, plan.outputs, region.gpu)
        # By the signature of the options. False until a second call has had the same.
        self._programs: dict[Any, Any] = {}

    def __call__(self, options: Fields) -> SampleResult | None:
        """None if the call needs the whole path: to split it, or to say what is wrong."""
        if (region := self._region()) is None:
            return None
        signature, counters = _signature(options)
        program = self._programs.get(signature)
        region.await_writes()
        body = fresh = None
        if program:
            if program.needs_seed:
                counters.append(fresh := fresh_seed() % 2**64)
            body = program.native.write(counters)
        if body is None:
            step = self._read(region, options)
            if needs_seed(step.get("seed", self._seeding.get("seed"))):
                step["request_seed"] = fresh = fresh_seed()
            request = Encoder(SAMPLE.name, region.addresses, self._again | step)
            request.extend(self._fixed)
            if request.message_bytes() > self._max_bytes:
                return None
            body = request.enveloped()

        def prepare() -> tuple[Block, SampleResult]:
            block = self._landing.new_block()
            seeding = self._seeding | self._read_seeding(options)
            if fresh is not None:
                seeding["request_seed"] = fresh
            return block, SampleResult(_seeding=seeding, **block.results)

        reply, (block, result) = region.exchange(
            body, self._fixed.logit_bytes, self._timeout, prepare
        )
        if not (program and program.native.read(reply, block.address)):
            if not self._fill(reply, block):
                return None
            if not program and signature is not None:
                self._consider(signature, region, options)
        block.deliver()
        sampled: SampleResult = result
        return sampled

    def _varying(self, options: Fields, names: Collection[str]) -> Fields:
        given = self._reread | options if self._reread else options
        return {name: value for name, value in given.items() if value is not None and name in names}

    def _read(self, region: Region, options: Fields, reader: Reader | None = None) -> Fields:
        varying = self._varying(options, STEP_OPTIONS)
        require_offsets(varying.get("seed", self._seed), varying.get("offset", self._offset))
        return read_options(SAMPLE, reader or Reader(HOST, *self._shape, region.addresses), varying)

    def _read_seeding(self, options: Fields) -> Fields:
        return read_options(SAMPLE, Reader(HOST, *self._shape), self._varying(options, SEEDING))

    def _fill(self, message: bytes, block: Block) -> bool:
        try:
            reply = parse(message, SAMPLE.name)
        except RpcError as error:
            if error.code == "OUT_OF_RANGE":
                return False
            raise
        arrays = self._landing.arrays(block.memory)
        for name, output in self._outputs.items():
            read_output(reply, name, output.padding, arrays[name])
        if any(arrays["status"].tobytes()):
            arrays["tokens"][arrays["status"] != 0] = self._failed_token
            return not self._raises
        return True

    def _consider(self, signature: Any, region: Region, options: Fields) -> None:
        """Arrays that come again where they were are worth a program."""
        if signature not in self._programs:
            if len(self._programs) >= _MAX_PROGRAMS:
                self._programs.clear()
            self._programs[signature] = False
        elif self._programs[signature] is False:
            self._programs[signature] = self._compile(region, options)

    def _compile(self, region: Region, options: Fields) -> _Program | None:
        reader = Reader(HOST, *self._shape, region.addresses)
        step = self._read(region, options, reader)
        # The signature vouches only for arrays that the caller has passed, and not for copies.
        passed = {address_of(array) for value in options.values() for array in _arrays_in(value)}
        used = {address_of(array) for field in step.values() for array in _arrays_in(field)}
        if reader.stale or self._reread or not used <= passed:
            return None
        counters = [name for name, value in options.items() if _is_counter(name, value)]
        unseeded = needs_seed(step.get("seed", self._seeding.get("seed")))
        fields = {name: field for name, field in step.items() if name not in counters}
        native = new_program(
            self._fixed,
            self._again | fields,
            [*counters, "request_seed"] if unseeded else counters,
            self._landing.places,
            self._max_bytes,
        )
        return native and _Program(native, unseeded)
