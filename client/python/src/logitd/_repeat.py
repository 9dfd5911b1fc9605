"""Repeats a Sample call on a shared buffer, reading and encoding only what can have changed."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from logitd._fields import Array, Fields
from logitd._landing import landing_for
from logitd._memory import HOST, address_of, is_array
from logitd._operations import SAMPLE, STEP_OPTIONS
from logitd._reader import Reader
from logitd._region import Region
from logitd._reply import read_output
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
_MASKS = frozenset(["bitmask", "mask_index"])  # Which masks are sent depends on the index.


def repeat_key(source: Array, options: Fields) -> tuple[Any, ...] | None:
    """Equal for the calls, under one Params, that one Repeat serves. None if none can."""
    strides = source.strides if isinstance(source, np.ndarray) else source.stride()
    key = [address_of(source), source.shape, strides, source.dtype]
    for name, value in options.items():
        if value is None:
            continue
        key.append(name)
        if name not in STEP_OPTIONS:
            if type(value) not in _SCALARS:
                return None
            key += (type(value), value)
    return tuple(key)


def _holds_array(option: Any) -> bool:
    if isinstance(option, TokenLists):
        option = list(vars(option).values())
    return any(map(_holds_array, option)) if type(option) is list else is_array(option)


def new_repeat(request: Request, region: Region, timeout: float, max_bytes: int) -> Repeat | None:
    """None if the shape of an output depends on an array."""
    given = request.params._options if request.params is not None else {}
    arrays = {name: option for name, option in given.items() if _holds_array(option)}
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
        self._read = [
            (name, output.padding) for name, output in plan.outputs.items() if name != "status"
        ]
        self._prepare = landing_for(request.source, plan.outputs)

    def __call__(self, options: Fields) -> SampleResult | None:
        """None if the call needs the whole path: to split it, or to say what is wrong."""
        if (region := self._region()) is None:
            return None
        region.await_writes()
        varying = self._reread.copy()
        for name, value in options.items():
            if value is not None and name in STEP_OPTIONS:
                varying[name] = value
        require_offsets(varying.get("seed", self._seed), varying.get("offset", self._offset))
        step = read_options(SAMPLE, Reader(HOST, *self._shape, region.addresses), varying)
        if needs_seed(step.get("seed", self._seeding.get("seed"))):
            step["request_seed"] = fresh_seed()
        request = Encoder(SAMPLE.name, region.addresses, self._again | step)
        request.extend(self._fixed)
        if request.message_bytes() > self._max_bytes:
            return None

        def prepare() -> tuple[Any, ...]:
            arrays, results, deliver = self._prepare()
            arrays["status"].fill(0)
            own = {name: step[name] for name in (*SEEDING, "request_seed") if name in step}
            return arrays, deliver, SampleResult(_seeding=self._seeding | own, **results)

        try:
            reply, (arrays, deliver, result) = region.exchange(request, self._timeout, prepare)
        except RpcError as error:
            if error.code == "OUT_OF_RANGE":
                return None
            raise
        for name, padding in self._read:
            read_output(reply, name, padding, arrays[name])
        if b"\xff" * 8 in arrays["tokens"].tobytes():  # A token of -1.
            read_output(reply, "status", 0, status := arrays["status"])
            if self._raises and status.any():
                return None
            arrays["tokens"][status != 0] = self._failed_token
        deliver()
        sampled: SampleResult = result
        return sampled
