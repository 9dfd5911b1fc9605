"""Repeats a Sample call on a shared buffer without reading and encoding its arguments again."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from logitd import _wire
from logitd._fields import Array, Fields, PerRow
from logitd._memory import is_array, is_tensor, loaded_torch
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
_COUNTERS = (*_STEP, "stream")


def repeat_key(source: Array, params: Any, options: Fields) -> tuple[Any, ...] | None:
    """Equal for calls that differ in seed and offset alone. None if an argument could change."""
    strides = source.strides if isinstance(source, np.ndarray) else source.stride()
    key = [address_of(source), source.shape, strides, source.dtype, params]
    for name, value in options.items():
        kind = type(value)
        if kind not in _SCALARS or (kind is bool and name in _STEP):
            return None
        key += (name, kind, None if name in _STEP else value)
    return tuple(key) if params is None or type(params) is Params else None


def _is_constant(name: str, value: Any) -> bool:
    """Of an option in Params, which copies lists and refers to arrays."""
    items = value if type(value) is list and name not in (*_STEP, "n") else [value]
    return all(type(item) in _SCALARS for item in items)


def new_repeat(request: Request, region: Region, timeout: float) -> Repeat | None:
    """For a Sample call whose only output is tokens, and which has no mask or list that varies."""
    plan = request.plan
    given = request.params._options if request.params is not None else {}
    arrays = {name for name, value in given.items() if not _is_constant(name, value)}
    if plan.outputs.keys() != {"tokens", "status"} or not plan.is_current:
        return None
    for name in arrays:
        if name == "n" or not is_array(given[name]) or type(plan.fields.get(name)) is not PerRow:
            return None
    return Repeat(request, region, arrays, timeout)


class Repeat:
    def __init__(self, request: Request, region: Region, arrays: set[str], timeout: float) -> None:
        # A parser merges what follows into this: the arrays' contents, the seed and the offset.
        fields = {**request.plan.fields, **request.step}
        self._arrays = [(name, fields.pop(name).values) for name in arrays]
        encoder = _wire.Encoder(request, fields, region)
        self._body = encoder.serialize()
        self._start = self._enveloped(b"")
        self._timeout = timeout
        self._seeding = request.seeding
        self._shape = request.plan.outputs["tokens"].shape
        self._device = request.source.device if is_tensor(request.source) else None
        # How soon a server with no queue answers.
        on_gpu = getattr(request.source, "is_cuda", False)
        self._quick = 500e-6 if on_gpu else 150e-6 + encoder.logit_bytes / 32e9

    def _enveloped(self, more: bytes) -> bytes:
        length = len(self._body) + len(more) + _SEEDING.size
        return _wire.operation_header("sample", length) + self._body + more

    def _contents(self) -> bytes:
        message = sampler_pb2.SampleRequest()
        for name, values in self._arrays:
            if name in _COUNTERS:
                getattr(message.seeding, name).rows.extend(values.astype(np.uint64).tolist())
            else:
                getattr(message.shaping, name).rows.extend(values.tolist())
        return message.SerializeToString()

    def __call__(self, region: Region, options: Fields) -> SampleResult | None:
        """None if the call needs the whole path, to say what is wrong."""
        seeding = self._seeding.copy()
        for name in _STEP:
            if (value := options.get(name)) is not None:
                seeding[name] = value
        seed, offset = seeding.get("seed"), seeding.get("offset")
        if type(seed) is not int:
            seed = seeding["request_seed"] = fresh_seed()
        if type(offset) is not int:
            offset = 0
        if not (-(2**63) <= seed < 2**64 and -(2**63) <= offset < 2**64):
            return None
        step = _SEEDING.pack(_BEFORE_SEED, seed % 2**64, _BEFORE_OFFSET, offset % 2**64)
        start = self._enveloped(self._contents()) if self._arrays else self._start
        ids = region.exchange(start + step, self._timeout, self._quick).sample.token_ids[:]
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
        return SampleResult(tokens, status, seeding)
