"""Hands the writing of a Sample request and the reading of its reply to the native extension."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from logitd import _wire
from logitd._fields import Fields, Lists, PerRow
from logitd._landing import Place
from logitd._memory import dtype_name
from logitd._reply import path_of
from logitd.v1 import parameters_pb2, sampler_pb2, tensor_pb2


@functools.cache
def _program_class() -> Any:
    try:
        return importlib.import_module("logitd._native").Program
    except ImportError:
        return None


def new_program(
    fixed: _wire.Encoder,
    fields: Fields,
    counters: list[str],
    places: list[Place],
    max_bytes: int,
) -> Any:
    """None without the extension, or if it has no way to follow one of the fields.

    The request is `fixed`, what the arrays of `fields` hold at the time, and the `counters` that
    each call passes. All those arrays must outlive the program's use.
    """
    if (program_class := _program_class()) is None:
        return None
    program = program_class(_wire.ENVELOPES[fixed.name], max_bytes - _wire.ENVELOPE_BYTES)
    _add_parts(program, fixed)
    if _wire.has_pool(fields):
        return None
    for name, field in fields.items():
        encoder = _wire.Encoder(fixed.name, fixed.region, {name: field})
        if not encoder.stale:
            _add_parts(program, encoder)
        elif not _add_integers(program, name, field):
            return None
    for index, name in enumerate(counters):
        program.add_bytes(_wire.Encoder(fixed.name, None, {name: 0}).serialize()[:-8])
        program.add_counter(index)
    for place in places:
        if place.size:
            form = {"tokens": program.TOKENS, "status": program.STATUSES}.get(
                place.name, program.WIDENED if place.dtype == np.int64 else program.WORDS
            )
            program.add_output(_numbers(path_of(place.name)), form, place.start, place.size)
    return program


def _add_parts(program: Any, encoder: _wire.Encoder) -> None:
    for part in encoder.parts:
        if type(part) is bytes:
            program.add_bytes(part)
        else:
            program.add_array(part, part.nbytes)


def _add_integers(program: Any, name: str, field: Any) -> bool:
    path, _, member = _wire.slot("sample", name)
    if type(field) is np.ndarray:
        program.add_varints((*path, member.number), field, len(field))
    elif type(field) is PerRow and field.present is None and member.type == member.TYPE_INT64:
        program.add_varints((*path, _wire.ROWS), field.values, len(field.values))
    elif type(field) is Lists and field.lengths is not None and field.present is None:
        lengths = (*path, parameters_pb2.IdLists.LENGTHS_FIELD_NUMBER)
        program.add_lengths(lengths, field, len(field.lengths))
        for part, number in _wire.LIST_TENSORS:
            if (array := getattr(field, part)) is not None:
                dtype = _wire.DTYPES[dtype_name(array.dtype)]
                tensor = tensor_pb2.Tensor(dtype=dtype).SerializeToString()
                program.add_bytes(_wire.header((*path, number), len(tensor)) + tensor)
                program.add_spans((*path, number, _wire.RAW), array, array.itemsize)
    else:
        return False
    return True


def _numbers(names: tuple[str, ...]) -> list[int]:
    message: Any = sampler_pb2.StreamResponse.DESCRIPTOR
    numbers = []
    for name in ("sample", *names):
        member = message.fields_by_name[name]
        message = member.message_type
        numbers.append(member.number)
    return numbers
