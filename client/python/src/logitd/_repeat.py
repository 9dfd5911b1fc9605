"""Repeats a Sample call on a shared buffer without reading and encoding its arguments again."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from logitd import _wire
from logitd._fields import Array, Fields
from logitd._memory import is_tensor, loaded_torch
from logitd._region import Region, address_of
from logitd._request import Request, fresh_seed
from logitd.options import Params
from logitd.results import SampleResult
from logitd.v1 import sampler_pb2

_SCALARS = frozenset([int, float, bool, str, type(None)])
# The part of a SampleRequest that holds a seed and an offset, which are 8 bytes each.
_SEEDING = struct.Struct("<5sQ3sQ")
_TEMPLATE = sampler_pb2.SampleRequest(seeding={"seed": {"value": 0}, "offset": {"value": 0}})
_BEFORE_SEED, _, _BEFORE_OFFSET, _ = _SEEDING.unpack(_TEMPLATE.SerializeToString())
_STEP = ("seed", "offset")


def repeat_key(source: Array, params: Any, options: Fields) -> tuple[Any, ...] | None:
    """Equal for calls that differ in seed and offset alone. None if an argument could change."""
    strides = source.strides if isinstance(source, np.ndarray) else source.stride()
    key = [address_of(source), source.shape, strides, source.dtype, params]
    for name, value in options.items():
        kind = type(value)
        if kind not in _SCALARS:
            return None
        key += (name, kind, None if name in _STEP else value)
    return tuple(key) if params is None or type(params) is Params else None


def _is_constant(name: str, value: Any) -> bool:
    """Of an option in Params, which copies lists and refers to arrays."""
    items = value if type(value) is list and name not in (*_STEP, "n") else [value]
    return all(type(item) in _SCALARS for item in items)


def is_repeatable(request: Request) -> bool:
    """Whether a Sample call has constants for parameters, and tokens for its only output."""
    given = request.params._options if request.params is not None else {}
    tokens_only = request.plan.outputs.keys() == {"tokens", "status"}
    return tokens_only and all(_is_constant(name, value) for name, value in given.items())


class Repeat:
    def __init__(self, request: Request, encoder: _wire.Encoder, timeout: float) -> None:
        # A parser takes the last of each value, so the seed and the offset can simply follow.
        body = encoder.serialize()
        self._start = _wire.operation_header("sample", len(body) + _SEEDING.size) + body
        self._timeout = timeout
        self._seeding = request.seeding
        self._shape = request.plan.outputs["tokens"].shape
        self._device = request.source.device if is_tensor(request.source) else None
        # How soon a server with no queue answers.
        on_gpu = getattr(request.source, "is_cuda", False)
        self._quick = 500e-6 if on_gpu else 150e-6 + encoder.logit_bytes / 32e9

    def __call__(self, region: Region, options: Fields) -> SampleResult | None:
        """None if the call needs the whole path, to say what is wrong."""
        seed, offset = options.get("seed"), options.get("offset")
        if seed is None and (seed := self._seeding.get("seed")) is None:
            seed = fresh_seed()
        if offset is None:
            offset = self._seeding.get("offset", 0)
        if not (-(2**63) <= seed < 2**64 and -(2**63) <= offset < 2**64):
            return None
        step = _SEEDING.pack(_BEFORE_SEED, seed % 2**64, _BEFORE_OFFSET, offset % 2**64)
        ids = region.exchange(self._start + step, self._timeout, self._quick).sample.token_ids[:]
        if -1 in ids:
            return None
        tokens: Array = np.array(ids, np.int64).reshape(self._shape)
        status: Array = np.zeros(self._shape[0], np.int32)
        if self._device is not None:
            from_numpy = loaded_torch().from_numpy
            tokens, status = from_numpy(tokens), from_numpy(status)
            if self._device.type != "cpu":
                tokens = tokens.to(self._device, non_blocking=True)
                status = status.to(self._device, non_blocking=True)
        return SampleResult(tokens, status, {**self._seeding, "seed": seed, "offset": offset})
