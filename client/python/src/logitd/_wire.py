"""Writes fields as protobuf requests.

Protobuf would copy each array into the message and again out of it. So a request is a list of
parts, in which arrays stay in the caller's memory until they are joined. Each field is an
occurrence of its own of the messages around it, and parsers merge those. The logits come whole in
one occurrence, which is what lets the server leave them in place.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from logitd._fields import Array, Fields, Lists, Matrix, PerRow
from logitd._memory import address_of, dtype_name
from logitd._request import Request
from logitd._split import Piece
from logitd.v1 import parameters_pb2, sampler_pb2, tensor_pb2

_REQUESTS = {
    "sample": sampler_pb2.SampleRequest,
    "filter": sampler_pb2.FilterRequest,
    "top_k": sampler_pb2.TopKRequest,
    "verify": sampler_pb2.VerifyRequest,
}
DTYPES = {
    "float32": tensor_pb2.DATA_TYPE_F32,
    "float16": tensor_pb2.DATA_TYPE_F16,
    "bfloat16": tensor_pb2.DATA_TYPE_BF16,
    "int32": tensor_pb2.DATA_TYPE_I32,
    "int64": tensor_pb2.DATA_TYPE_I64,
}
# Fields that go by another name on the wire. Any other is found by its own.
_PATHS = {
    "mask_index": ("shaping", "bitmask", "index"),
    "request_seed": ("seeding", "seed"),
    "request_stream": ("seeding", "stream"),
}
# The server works these out for itself, or has no use for them.
_WIDTHS = {"chains", "draws", "kept_width", "output_stride", "sequences", "top_width", "width"}
_NOT_SENT = _WIDTHS | {"failed_token", "has_threshold"}
RAW = tensor_pb2.Tensor.RAW_FIELD_NUMBER
ROWS = parameters_pb2.RealParameter.ROWS_FIELD_NUMBER
_WORDS = parameters_pb2.Bitmask.WORDS_FIELD_NUMBER
LIST_TENSORS = [
    (name, parameters_pb2.IdLists.DESCRIPTOR.fields_by_name[name].number)
    for name in ("ids", "biases", "counts")
]
ENVELOPES = {
    name: (sampler_pb2.StreamRequest.DESCRIPTOR.fields_by_name[name].number,) for name in _REQUESTS
}
ENVELOPE_BYTES = 16
_REPLY_OVERHEAD = 32 << 10
# Less unused room than this costs more to cut off than to send.
_SPARE_BYTES = 8 << 10
_KEPT_HEADERS = 4096

Path = tuple[int, ...]  # Of field numbers.


class _Slot(NamedTuple):
    """Where a field goes: it is `member` of a `message`, which is at `path` in the request."""

    path: Path
    message: Any
    member: Any


@functools.cache
def slot(operation: str, name: str) -> _Slot:
    """A parameter's member is its `value`. Tensors, masks and lists have none."""
    message: Any = _REQUESTS[operation]()
    members = message.DESCRIPTOR.fields_by_name
    names: tuple[str, ...]
    if name == "scores":
        names = (message.DESCRIPTOR.fields_by_number[1].name,)
    elif name in members:
        names = (name,)
    else:
        names = _PATHS.get(name) or next(
            (group, name)
            for group in ("shaping", "seeding", "details")
            if name in members[group].message_type.fields_by_name
        )
    path: Path = ()
    for step in names:
        member = message.DESCRIPTOR.fields_by_name[step]
        if member.message_type is None:
            return _Slot(path, type(message), member)
        path, message = (*path, member.number), getattr(message, step)
    return _Slot(path, type(message), message.DESCRIPTOR.fields_by_name.get("value"))


@functools.lru_cache(_KEPT_HEADERS)
def header(path: Path, length: int) -> bytes:
    """The tags and lengths that put that many bytes at the path."""
    prefix = bytearray()
    for number in reversed(path):
        own = bytearray()
        for value in (number << 3 | 2, length + len(prefix)):
            while value > 0x7F:
                own.append(value & 0x7F | 0x80)
                value >>= 7
            own.append(value)
        prefix[:0] = own
    return bytes(prefix)


@functools.lru_cache(_KEPT_HEADERS)
def _tensor_header(path: Path, dtype: str, shape: tuple[int, ...], length: int) -> bytes:
    tensor = tensor_pb2.Tensor(dtype=DTYPES[dtype], shape=shape)
    inner: bytes = tensor.SerializeToString() + header((RAW,), length)
    return header(path, len(inner) + length) + inner


@functools.lru_cache(_KEPT_HEADERS)
def _region_tensor(path: Path, layout: tuple[Any, ...], offset: int, size: int) -> bytes:
    dtype, rows, columns, row_stride = layout
    span = tensor_pb2.RegionSpan(offset=offset, size=size)
    tensor: bytes = tensor_pb2.Tensor(
        dtype=DTYPES[dtype], shape=(rows, columns), row_stride=row_stride, region=span
    ).SerializeToString()
    return header(path, len(tensor)) + tensor


def _compact(lists: Lists) -> Lists:
    """Leaves out the IDs of a vector that no row uses, and marks rows that are out of bounds."""
    starts = lists.starts.astype(np.int64)
    lengths = np.full(len(starts), lists.max_length) if lists.lengths is None else lists.lengths
    valid = (starts >= 0) & (lengths >= 0) & (lengths <= lists.max_length)
    valid &= starts <= lists.size - lengths.astype(np.int64)
    used = np.where(valid, lengths, 0)
    lists = lists._replace(lengths=np.where(valid, lengths, -1))
    if used.sum() >= lists.size:
        return lists
    spans = [slice(start, start + length) for start, length in zip(starts, used, strict=True)]
    arrays: Fields = {
        name: np.concatenate([array[span] for span in spans])
        for name in ("ids", "biases", "counts")
        if (array := getattr(lists, name)) is not None
    }
    return lists._replace(starts=used.cumsum() - used, **arrays)


def _narrow(lists: Lists) -> Lists:
    """Leaves out the columns of a matrix that no row uses."""
    ids = lists.ids
    if ids.nbytes < _SPARE_BYTES or (used := max(lists.lengths.max(), 0)) >= ids.shape[1]:
        return lists
    arrays: Fields = {
        name: np.ascontiguousarray(array[:, :used])
        for name, _ in LIST_TENSORS
        if (array := getattr(lists, name)) is not None
    }
    return lists._replace(**arrays)


class Encoder:
    """One request. Matrices within the addresses of `region` are named, and not sent.

    `stale` turns true when a part stops following the array that it was made from.
    """

    __slots__ = ("logit_bytes", "name", "parts", "region", "region_bytes", "size", "stale")

    def __init__(self, name: str, region: range | None, fields: Fields) -> None:
        self.name = name
        self.region = region
        self.parts: list[Any] = []
        self.size = 0
        self.logit_bytes = self.region_bytes = 0  # In the region: the logits, and all else.
        self.stale = False
        if has_pool(fields):
            fields = fields | _used_masks(fields["bitmask"], fields["mask_index"])
        for field, value in fields.items():
            if field not in _NOT_SENT:
                self._put(field, value)

    def extend(self, other: Encoder) -> None:
        self.parts += other.parts
        self.size += other.size
        self.logit_bytes += other.logit_bytes
        self.region_bytes += other.region_bytes

    def message_bytes(self) -> int:
        """What counts against the server's max_message_bytes."""
        return max(self.size + ENVELOPE_BYTES, self.logit_bytes, self.region_bytes)

    def serialize(self) -> bytes:
        return b"".join(self.parts)

    def enveloped(self, number: int = 0) -> bytes:
        """As a StreamRequest with that ID."""
        start = sampler_pb2.StreamRequest(id=number).SerializeToString() if number else b""
        return b"".join([start, header(ENVELOPES[self.name], self.size), *self.parts])

    def _put(self, name: str, value: Any) -> None:
        path, message, member = slot(self.name, name)
        kind = type(value)
        if kind is Matrix:
            self._put_matrix((*path, _WORDS) if value.dtype == "int32" else path, name, value)
        elif kind is Lists:
            self._put_lists(path, value)
        elif kind is PerRow:
            self._put_rows(path, message, member, value)
        elif kind is np.ndarray:
            self.stale = True
            self._put_message(path, message(**{member.name: value.tolist()}))
        elif member.name != "value":
            self._put_message(path, message(**{member.name: value}))
        elif member.type == member.TYPE_FIXED64:
            self._put_message(path, message(value=value % 2**64))
        else:  # On the wire, an enum's 0 is unset.
            self._put_message(path, message(value=value + 1 if member.enum_type else value))

    def _put_message(self, path: Path, message: Any) -> None:
        content = message.SerializeToString()
        self._put_bytes(header(path, len(content)) + content)

    def _put_bytes(self, part: bytes) -> None:
        self.parts.append(part)
        self.size += len(part)

    def _put_array(self, prefix: bytes, array: Array) -> None:
        self.parts += (prefix, array) if array.flags.c_contiguous else (prefix, *array)
        self.size += len(prefix) + array.nbytes

    def _put_matrix(self, path: Path, name: str, matrix: Matrix) -> None:
        array, dtype, rows, columns, row_stride = matrix
        region = self.region
        if region and rows and 0 < columns <= row_stride and (at := address_of(array)) in region:
            size = ((rows - 1) * row_stride + columns) * array.itemsize
            self._put_bytes(_region_tensor(path, matrix[1:], at - region.start, size))
            if name == "scores":
                self.logit_bytes = size
            else:
                self.region_bytes += size
        else:
            self._put_array(_tensor_header(path, dtype, (rows, columns), array.nbytes), array)

    def _put_rows(self, path: Path, message: Any, member: Any, per_row: PerRow) -> None:
        rows, present, _ = per_row
        if member.enum_type:
            rows, present = rows + 1 if present is None else (rows + 1) * present, None
        if present is not None:  # Only lists have gaps, and Params keeps its own copy of those.
            self._put_message(path, message(present=present.astype(bool).tolist()))
        if member.type == member.TYPE_FIXED64 and rows.itemsize != 8:
            rows, self.stale = rows.astype(np.int64), True
        if member.type in (member.TYPE_FLOAT, member.TYPE_FIXED64):  # Packed, they are the array.
            self._put_array(header((*path, ROWS), rows.nbytes), rows)
        else:
            self.stale = True
            rows = rows.astype(bool) if member.type == member.TYPE_BOOL else rows
            self._put_message(path, message(rows=rows.tolist()))

    def _put_lists(self, path: Path, lists: Lists) -> None:
        if lists.starts is not None:
            lists = _compact(lists)
        elif lists.lengths is not None and lists.ids.ndim == 2:
            lists = _narrow(lists)
        by_row = {}
        if lists.starts is not None:
            by_row["starts"] = lists.starts.tolist()
        if lists.lengths is not None:
            by_row["lengths"] = lists.lengths.tolist()
        if lists.present is not None:
            by_row["present"] = lists.present.astype(bool).tolist()
        if by_row:
            self.stale = True
            self._put_message(path, parameters_pb2.IdLists(**by_row))
        for name, number in LIST_TENSORS:
            if (array := getattr(lists, name)) is not None:
                dtype = dtype_name(array.dtype)
                prefix = _tensor_header((*path, number), dtype, array.shape, array.nbytes)
                self._put_array(prefix, array)


def encode(request: Request, fields: Fields, region: range | None) -> Encoder:
    if region and request.plan.inplace:
        fields = fields | {"in_place": True}
    return Encoder(request.operation.name, region, fields)


def has_pool(fields: Fields) -> bool:
    """Whether there are more masks than rows, on the host. Only those that rows name are sent."""
    if "mask_index" not in fields or (bitmask := fields.get("bitmask")) is None:
        return False
    return bitmask.rows > max(len(fields["mask_index"]), 1) and type(bitmask.array) is np.ndarray


def _used_masks(bitmask: Matrix, index: Array) -> Fields:
    named = (index >= 0) & (index < bitmask.rows)
    used = np.union1d(index[named], [0])
    return {
        "bitmask": bitmask._replace(array=bitmask.array[used], rows=len(used)),
        "mask_index": np.where(named, np.searchsorted(used, index), index),
    }


def load(request: Request, piece: Piece, encoder: Encoder, limits: Any) -> float:
    """The largest share of any of the server's limits that a piece takes."""
    fields, rows = piece.fields, piece.rows.stop - piece.rows.start
    scores = fields["scores"]
    reply = 0
    for name, output in request.plan.outputs.items():
        element = {"tokens": 10, "status": 40}.get(name, 2 if "16" in output.dtype else 4)
        reply += rows * math.prod(output.shape[1:]) * element
    if request.plan.inplace and not encoder.logit_bytes:
        reply += scores.array.nbytes
    if "draft_ids" in fields:
        reply += 40 * rows * (fields["draft_ids"].max_length + 1)
    longest = max((v.max_length for v in fields.values() if isinstance(v, Lists)), default=0)
    shares = [
        (scores.rows, limits.max_rows),
        (
            max(encoder.message_bytes(), reply + _REPLY_OVERHEAD),
            limits.max_message_bytes,
        ),
        (scores.rows * longest, limits.max_list_ids),
        (scores.rows * scores.columns * fields.get("draws", 1), limits.max_drawn_logits),
    ]
    return float(max(used / limit for used, limit in shares))
