"""The one form into which all arguments are read. The extension and the wire both start from it.

A request-wide value is a plain number. The extension reads these tuples by position.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

# A NumPy array or a torch tensor. Naming torch's type would make type checkers require torch.
Array: TypeAlias = Any
Fields: TypeAlias = dict[str, Any]

MAX_ROWS = 65536
MAX_DRAWS = 1024
MAX_TOP_LOGPROBS = 1024
MAX_TOP_K = 65536


class Matrix(NamedTuple):
    """Rows of adjacent elements. In host memory, bfloat16 is held as int16."""

    array: Array
    dtype: str
    rows: int
    columns: int
    row_stride: int


class PerRow(NamedTuple):
    """A parameter's value for each row, or with `indirect` the request's, in device memory."""

    values: Array
    present: Array = None
    indirect: bool = False


class Lists(NamedTuple):
    """Lists of token IDs. `ids` is a vector, or a matrix with a list in each row."""

    ids: Array
    size: int
    max_length: int
    row_stride: int = 0
    starts: Array = None
    lengths: Array = None
    present: Array = None
    biases: Array = None
    counts: Array = None


def signed(value: int) -> int:
    """The int64 with the same low 64 bits."""
    return (value + 2**63) % 2**64 - 2**63


def _own_value(parameter: Any, row: int) -> int | None:
    if not isinstance(parameter, PerRow) or parameter.indirect:
        return None
    present = parameter.present is None or parameter.present[row]
    return int(parameter.values[row]) if present else None


def _request_value(parameter: Any, default: int) -> int:
    if isinstance(parameter, PerRow):
        return int(parameter.values) if parameter.indirect else default
    return default if parameter is None else int(parameter)


def noise_coordinates(fields: Fields, row: int) -> tuple[int, int, int]:
    """The seed, offset and stream that a row draws with."""
    names = ("seed", "offset", "stream")
    seed, offset, stream = (_own_value(fields.get(name), row) for name in names)
    if stream is None:
        stream = 0 if seed is not None else _request_value(fields.get("stream"), 0) + row
    if seed is None:
        seed = _request_value(fields.get("seed"), fields.get("request_seed", 0))
    if offset is None:
        offset = _request_value(fields.get("offset"), 0)
    return seed % 2**64, offset % 2**64, stream % 2**64
