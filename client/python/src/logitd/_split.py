"""Cuts a batch into pieces that give the results of the whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from logitd._fields import Array, Fields, Lists, Matrix, PerRow, signed
from logitd._memory import to_numpy
from logitd._request import Request
from logitd.errors import InvalidArgumentError

_BY_POSITION = ("scores", "bitmask", "mask_index")


class Piece(NamedTuple):
    rows: slice  # In Verify, chains.
    fields: Fields


def _rows_of(array: Array, rows: slice) -> Array:
    return None if array is None else array[rows]


def _slice(value: Any, rows: slice) -> Any:
    if isinstance(value, PerRow):
        if value.indirect:
            return value
        return PerRow(value.values[rows], _rows_of(value.present, rows))
    if isinstance(value, Matrix):
        array = value.array.reshape(1, -1) if value.array.ndim == 1 else value.array
        return value._replace(array=array[rows], rows=rows.stop - rows.start)
    if isinstance(value, Lists):
        names = ["starts", "lengths", "present"]
        if value.ids.ndim == 2:
            names += ["ids", "biases", "counts"]
            last_start = (rows.stop - rows.start - 1) * value.row_stride
            value = value._replace(size=last_start + value.ids.shape[1])
        return value._replace(**{name: _rows_of(getattr(value, name), rows) for name in names})
    return value[rows] if hasattr(value, "shape") else value


def _first_positions(request: Request, fields: Fields) -> Array:
    """The row of logits at which each row or chain starts, and then the number of rows."""
    rows = request.plan.rows
    drafts = fields.get("draft_ids")
    if drafts is None:
        return np.arange(rows + 1)
    lengths = np.full(rows, drafts.max_length) if drafts.lengths is None else drafts.lengths
    firsts = np.concatenate([[0], np.cumsum(to_numpy(lengths).clip(0) + 1)])
    if firsts[-1] != request.scores.rows:
        raise InvalidArgumentError(
            f"draft_ids: needs {firsts[-1]} rows of logits, one for each draft and one more for "
            f"each chain, not {request.scores.rows}"
        )
    return firsts


def _sliceable(request: Request, fields: Fields) -> Fields:
    """Checks the sizes that slicing would hide, and gives each row its own length."""
    rows, positions = request.plan.rows, request.scores.rows
    allowed_rows = {"prompt_mask": (1, rows), "draft_probs": (positions - rows,)}
    if "mask_index" not in fields:
        allowed_rows["bitmask"] = (1, positions)
    for name, allowed in allowed_rows.items():
        if name in fields and fields[name].rows not in allowed:
            raise InvalidArgumentError(f"{name}: has {fields[name].rows} rows, not {allowed[-1]}")
    fields = fields.copy()
    if "repeats" in fields:
        repeats = to_numpy(fields.pop("repeats"))
        if ((repeats < 0) | (repeats > rows)).any() or repeats.sum() != rows:
            raise InvalidArgumentError(f"repeats: must add up to the {rows} rows")
        lengths = np.repeat(to_numpy(fields["lengths"]), repeats)
        fields["lengths"] = request.memory.copy(lengths, "int64")
        del fields["sequences"]
    return fields


def _piece(request: Request, whole: Fields, firsts: Array, start: int, stop: int) -> Piece:
    rows, positions = slice(start, stop), slice(int(firsts[start]), int(firsts[stop]))
    fields = {}
    for name, value in whole.items():
        indexed = name == "bitmask" and "mask_index" in whole
        if indexed or (name in ("bitmask", "prompt_mask") and value.rows == 1):
            fields[name] = value
        elif name == "draft_probs":
            fields[name] = _slice(value, slice(positions.start - start, positions.stop - stop))
        else:
            fields[name] = _slice(value, positions if name in _BY_POSITION else rows)
    if "chains" in fields:
        fields["chains"] = stop - start
    if request.operation.draws:
        # Row i of the batch draws from the request's stream + i.
        stream = fields.get("stream", 0)
        if not isinstance(stream, PerRow):
            fields["stream"] = signed(stream + start)
        elif stream.indirect:
            fields["stream"] = stream._replace(values=stream.values.long() + start)
        else:
            fields["request_stream"] = start
    return Piece(rows, fields)


def split(request: Request, load: Callable[[Piece], float]) -> Iterator[Piece]:
    """Yields pieces whose `load`, as a share of the limits, is at most 1, or which are one row."""
    rows = request.plan.rows
    whole = Piece(slice(0, rows), {**request.plan.fields, **request.step})
    if rows == 0 and request.scores.rows == 0:
        return
    if rows <= 1 or (whole_load := load(whole)) <= 1:
        yield whole
        return
    fields = _sliceable(request, whole.fields)
    firsts = _first_positions(request, fields)
    start, size = 0, max(int(rows / whole_load), 1)
    while start < rows:
        piece = _piece(request, fields, firsts, start, min(start + size, rows))
        count = piece.rows.stop - start
        if count > 1 and load(piece) > 1:
            size = count // 2
        else:
            yield piece
            start += count
