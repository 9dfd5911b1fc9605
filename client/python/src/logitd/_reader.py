"""Reads arguments, in every form that callers hold them, into fields.

Only types and shapes are checked here. Whether a value is valid is for the C++ library to say.
"""

from __future__ import annotations

import array as packed
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, NamedTuple

import numpy as np

from logitd._fields import Array, Lists, Matrix, PerRow, signed
from logitd._memory import (
    HOST,
    CudaMemory,
    Memory,
    address_of,
    as_matrix,
    cuda_memory,
    dtype_name,
    is_array,
    to_numpy,
)
from logitd.options import TokenLists


class Kind(NamedTuple):
    """What an array may hold."""

    noun: str
    native: tuple[str, ...]  # Read where they are. Others are converted to the first of these.
    convertible: tuple[str, ...]  # Prefixes of dtype names.


SCORES = Kind("floating-point numbers", ("float32", "bfloat16", "float16"), ("float",))
REALS = Kind("numbers", ("float32",), ("float", "bfloat", "int", "uint"))
INTEGERS = Kind("integers", ("int64", "int32"), ("int", "uint"))
FLAGS = Kind("booleans", ("int64", "int32"), ("bool", "int", "uint"))
WORDS = Kind("int32 words of 32 tokens each", ("int32",), ("uint32",))


def real(value: Any) -> float:
    if type(value) is float:
        return value
    if not (isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0):
        raise TypeError(f"must be a number, not {type(value).__name__}")
    return float(value)


def integer(value: Any) -> int:
    number = operator.index(value)
    if not -(2**63) <= number < 2**63:
        raise ValueError("must fit in a signed 64-bit integer")
    return number


def counter(value: Any) -> int:
    number = operator.index(value)
    if not -(2**63) <= number < 2**64:
        raise ValueError("must fit in 64 bits")
    return number if number < 2**63 else signed(number)


def flag(value: Any) -> bool:
    if value not in (False, True):
        raise TypeError(f"must be True or False, not {value!r}")
    return bool(value)


def choice(*names: str) -> Callable[[Any], int]:
    """A function that gives a name's position."""

    def position(value: Any) -> int:
        if not isinstance(value, str) or value not in names:
            raise ValueError(f"must be one of {', '.join(map(repr, names))}, not {value!r}")
        return names.index(value)

    return position


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_per_row(items: Any) -> bool:
    """Whether this is a sequence with a list for each row, and not the IDs of one list."""
    if not is_sequence(items) or len(items) == 0:
        return False
    first = items[0]
    nested = is_sequence(first) or isinstance(first, AbstractSet) or getattr(first, "ndim", 0) > 0
    return first is None or nested


def _checked_dtype(array: Array, kind: Kind) -> str:
    """The dtype in which kernels read the array."""
    name = dtype_name(array.dtype)
    if name in kind.native:
        return name
    if not name.startswith(kind.convertible) and math.prod(array.shape) != 0:
        raise TypeError(f"must hold {kind.noun}, not {name}")
    return kind.native[0]


def _from_python(values: Any, kind: Kind) -> Array:
    """Numbers in a list, or in a list of lists, as a NumPy array."""
    if not (is_sequence(values) or isinstance(values, AbstractSet)):
        raise TypeError(f"must be a list or an array, not {type(values).__name__}")
    if kind is SCORES or kind is REALS:
        return np.array(values, np.float64)
    if _is_per_row(values):
        return np.stack([_from_python(row, kind) for row in values])
    # Unlike NumPy, this refuses to truncate a float.
    integers = np.frombuffer(packed.array("q", values), np.int64)
    return integers.astype(np.int32) if kind is WORDS else integers


def read_matrix(memory: Memory, array: Array, kind: Kind) -> tuple[Matrix, bool]:
    """A vector or matrix in `memory`, and whether it had to be copied."""
    if not 1 <= array.ndim <= 2:
        raise ValueError(f"must have one or two dimensions, not shape {tuple(array.shape)}")
    dtype = dtype_name(array.dtype)
    if dtype in kind.native and (view := memory.view(array)) is not None:
        matrix = as_matrix(memory, view, dtype)
        if matrix is not None:
            return matrix, False
    dtype = _checked_dtype(array, kind)
    rows, columns = (1, *array.shape)[-2:]
    return Matrix(memory.copy(array, dtype), dtype, rows, columns, columns), True


def read_shared(array: Array, kind: Kind) -> Matrix | None:
    """An array in a server's region, unless the server cannot read it as it lies there."""
    memory = cuda_memory(array.get_device()) if getattr(array, "is_cuda", False) else HOST
    dtype = dtype_name(array.dtype)
    if not 1 <= array.ndim <= 2 or dtype not in kind.native or (view := memory.view(array)) is None:
        return None
    matrix = as_matrix(memory, view, dtype)
    return matrix if matrix and matrix.rows and 0 < matrix.columns <= matrix.row_stride else None


class Reader:
    """Reads the options of one batch.

    `stale` turns true when a field stops following the caller's array, because the array was copied
    or a size was taken from its contents. Such fields serve one call only. `region` holds the
    addresses that the server shares, if the logits lie there.
    """

    __slots__ = ("columns", "memory", "positions", "region", "rows", "stale")

    def __init__(
        self, memory: Memory, rows: int, positions: int, columns: int, region: range | None = None
    ) -> None:
        self.region = region
        self.memory = memory
        self.rows = rows  # In Verify, chains.
        self.positions = positions  # Rows of logits.
        self.columns = columns
        self.stale = False

    def matrix(self, value: Any, kind: Kind) -> Matrix:
        if not is_array(value):
            return read_matrix(self.memory, _from_python(value, kind), kind)[0]
        matrix, copied = read_matrix(self.memory, value, kind)
        self.stale |= copied
        return matrix

    def bulk(self, value: Any, kind: Kind) -> Matrix:
        """A matrix that can stay in the region, even if that is on a GPU."""
        is_there = self.region and is_array(value) and address_of(value) in self.region
        return (is_there and read_shared(value, kind)) or self.matrix(value, kind)

    def vector(self, value: Any, kind: Kind, size: int | None = None) -> Array:
        """A vector of `size` elements, to which a single one is repeated."""
        if size is not None and type(value) is list and len(value) == 1:
            value = value * size
        vector = self.matrix(value, kind).array
        if vector.ndim != 1:
            raise ValueError(f"must have one dimension, not shape {tuple(vector.shape)}")
        length = vector.shape[0]
        if size is None or length == size:
            return vector
        if length != 1:
            raise ValueError(f"has {length} values for {size} rows")
        self.stale |= is_array(value)
        return vector.repeat(size)

    def filled_vector(self, value: Any, size: int | None, unset: int) -> Array:
        """Integers of which one may stand for all, and None for `unset`."""
        if is_array(value):
            return self.vector(value.reshape(1) if value.ndim == 0 else value, INTEGERS, size)
        items = value if is_sequence(value) else [value]
        return self.vector([unset if item is None else item for item in items], INTEGERS, size)

    def parameter(self, value: Any, scalar: Callable[[Any], Any], kind: Kind | None) -> Any:
        """The request's value, or PerRow. Without a `kind`, arrays are not taken."""
        if type(value) is float or type(value) is int:
            return scalar(value)
        if kind is not None and is_array(value):
            memory, shape = self.memory, value.shape
            view = memory.view(value)
            usable = view is not None and dtype_name(value.dtype) in kind.native
            if usable and shape == (self.rows,) and memory.strides(view) == (1,):
                return PerRow(view)  # What `vector` would find, in a third of the time.
            if shape:
                return PerRow(self.vector(value, kind, self.rows))
            if memory is not HOST and view is not None:
                request_value = view if usable else self.vector(value.reshape(1), kind)
                return PerRow(request_value, None, True)
            self.stale = True
            return scalar(value.item())
        if not is_sequence(value):
            return scalar(value)
        values = [0 if item is None else scalar(item) for item in value]
        return PerRow(self.vector(values, kind or INTEGERS, self.rows), self._present(value))

    def host_values(self, vector: Array) -> Array:
        """The contents of a vector, to take a size from. On a GPU this waits for the stream."""
        if isinstance(self.memory, CudaMemory):
            self.memory.refuse_capture("max_length in TokenLists, and numbers for output sizes")
        self.stale = True
        return to_numpy(vector)

    def bitmask(self, value: Any, unset_word: int) -> Matrix:
        if not is_array(value) and _is_per_row(value):
            words = np.zeros((len(value), -(-self.columns // 32)), np.int32)
            for row, mask in zip(words, value, strict=True):
                own = np.full_like(row, unset_word) if mask is None else self._host(mask, WORDS)
                row[: len(own)] = own[: len(row)]
            return read_matrix(self.memory, words, WORDS)[0]
        matrix = self.bulk(value, WORDS)
        # To the library, no masks at all would mean no constraint.
        return matrix if matrix.rows or not self.positions else self.matrix([], WORDS)

    def lists(self, value: Any, counted: bool = False) -> Lists:
        if isinstance(value, TokenLists):
            if value.biases is not None or (value.counts is not None and not counted):
                raise ValueError("only logit_bias takes biases, and only output_ids counts")
            return self._token_lists(value)
        if _is_per_row(value):
            rows = [self._host(() if ids is None else ids, INTEGERS) for ids in value]
            return self._end_to_end(value, np.concatenate(rows), [len(ids) for ids in rows])
        return self._token_lists(TokenLists(value))

    def drafts(self, value: Any) -> Lists:
        """Reads Verify's chains, and takes the number of rows from them."""
        given = value if isinstance(value, TokenLists) else TokenLists(value)
        if given.lengths is not None:
            self.rows = len(given.lengths)
        elif getattr(given.ids, "ndim", 1) == 2 or _is_per_row(given.ids):
            self.rows = len(given.ids)
        else:
            self.rows = min(self.positions, 1)
        return self.lists(value)

    def biases(self, value: Any) -> Lists:
        if isinstance(value, Mapping):
            value = TokenLists(list(value), biases=[real(bias) for bias in value.values()])
        if isinstance(value, TokenLists) and value.biases is not None and value.counts is None:
            return self._token_lists(value)
        if not is_sequence(value) or not all(isinstance(row, Mapping | None) for row in value):
            raise TypeError("must be a dict of token to bias, one for each row, or TokenLists")
        rows = [row or {} for row in value]
        ids = list(itertools.chain.from_iterable(rows))
        biases = self.vector([real(bias) for row in rows for bias in row.values()], REALS)
        return self._end_to_end(value, ids, [len(row) for row in rows])._replace(biases=biases)

    def _host(self, value: Any, kind: Kind) -> Array:
        """One row's own vector, which is about to be copied next to the others."""
        self.stale |= is_array(value)
        return Reader(HOST, 1, 1, self.columns).vector(value, kind)

    def _present(self, items: Sequence[Any]) -> Array:
        flags = [item is not None for item in items]
        if all(flags):
            return None
        return self.memory.copy(np.broadcast_to(flags, self.rows), "uint8")

    def _end_to_end(self, items: Sequence[Any], ids: Any, lengths: list[int]) -> Lists:
        stale = self.stale
        vector = self.vector(ids, INTEGERS)
        self.stale = stale
        return Lists(
            vector,
            size=len(ids),
            max_length=max(lengths, default=0),
            lengths=self.vector(lengths, INTEGERS, self.rows),
            starts=self.vector([0, *itertools.accumulate(lengths[:-1])], INTEGERS, self.rows),
            present=self._present(items),
        )

    def _token_lists(self, given: TokenLists) -> Lists:
        ids = self.matrix(given.ids, INTEGERS)
        biases = None if given.biases is None else self.matrix(given.biases, REALS)
        counts = None if given.counts is None else self.matrix(given.counts, INTEGERS)
        if beside := biases or counts:  # No option takes both.
            if beside.array.shape != ids.array.shape:
                raise ValueError("biases and counts must have the shape of ids")
            if beside.row_stride != ids.row_stride:
                ids, biases, counts = (m and self._packed(m) for m in (ids, biases, counts))  # type: ignore[assignment]
        has_own_rows = ids.array.ndim == 2 and ids.rows == self.rows
        lists = Lists(
            ids.array,
            size=max(ids.rows - 1, 0) * ids.row_stride + ids.columns,
            max_length=ids.columns,
            row_stride=ids.row_stride if has_own_rows else 0,
            lengths=None
            if given.lengths is None
            else self.vector(given.lengths, INTEGERS, self.rows),
            biases=biases and biases.array,
            counts=counts and counts.array,
        )
        if ids.array.ndim == 1:
            return self._in_vector(lists, given)
        if given.starts is not None:
            raise ValueError("starts needs a vector of ids")
        if lists.row_stride != 0:
            return lists
        if ids.rows not in (1, self.rows):
            raise ValueError(f"has {ids.rows} lists for {self.rows} rows")
        # Every row has the same list as its own.
        return lists._replace(
            ids=ids.array[0] if ids.rows else ids.array.reshape(0),
            biases=biases and biases.array[0],
            counts=counts and counts.array[0],
            starts=self.vector([0], INTEGERS, self.rows),
        )

    def _packed(self, matrix: Matrix) -> Matrix:
        self.stale = True
        array = self.memory.copy(matrix.array, matrix.dtype)
        return matrix._replace(array=array, row_stride=matrix.columns)

    def _in_vector(self, lists: Lists, given: TokenLists) -> Lists:
        if lists.lengths is None:
            if given.starts is not None:
                raise ValueError("starts needs lengths")
            return lists
        if given.starts is not None:
            starts = self.vector(given.starts, INTEGERS, self.rows)
        else:
            self.stale = True
            lengths = lists.lengths.clip(0, lists.size)
            one_for_all = len(given.lengths) == 1
            starts = lengths * 0 if one_for_all else lengths.cumsum(0) - lengths
        if given.max_length is not None:
            return lists._replace(starts=starts, max_length=integer(given.max_length))
        lengths = self.host_values(lists.lengths)
        longest = lengths[lengths <= lists.size].max(initial=0)
        return lists._replace(starts=starts, max_length=int(longest))
