"""Writes fields as protobuf requests, and reads replies into output arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from logitd._fields import Array, Fields, Lists, Matrix, PerRow
from logitd._region import Region, address_of
from logitd._request import Request
from logitd._split import Piece
from logitd.v1 import sampler_pb2, tensor_pb2

_REQUESTS = {
    "sample": sampler_pb2.SampleRequest,
    "filter": sampler_pb2.FilterRequest,
    "top_k": sampler_pb2.TopKRequest,
    "verify": sampler_pb2.VerifyRequest,
}
_DTYPES = {
    "float32": tensor_pb2.DATA_TYPE_F32,
    "float16": tensor_pb2.DATA_TYPE_F16,
    "bfloat16": tensor_pb2.DATA_TYPE_BF16,
    "int32": tensor_pb2.DATA_TYPE_I32,
    "int64": tensor_pb2.DATA_TYPE_I64,
}
_HOST_DTYPES = {code: name.replace("bfloat16", "int16") for name, code in _DTYPES.items()}
# Fields that go by another name on the wire. Any other is found by its own.
_PATHS = {
    "mask_index": ("shaping", "bitmask", "index"),
    "request_seed": ("seeding", "seed"),
    "request_stream": ("seeding", "stream"),
}
# The server works these out for itself, or has no use for them.
_WIDTHS = {"chains", "draws", "kept_width", "output_stride", "sequences", "top_width", "width"}
_NOT_SENT = _WIDTHS | {"failed_token", "has_threshold", "scores"}
_DETAILS = {"logprobs": "token_logprobs", "entropy": "entropies"}
_RAW = tensor_pb2.Tensor.DESCRIPTOR.fields_by_name["raw"].number
_LOGITS = sampler_pb2.SampleRequest.LOGITS_FIELD_NUMBER
_ENVELOPE = 16
_REPLY_OVERHEAD = 32 << 10


def _field_header(number: int, length: int) -> bytes:
    """The tag and the length of a length-delimited field, as two varints."""
    header = bytearray()
    for value in (number << 3 | 2, length):
        while value > 0x7F:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def operation_header(name: str, length: int) -> bytes:
    """What makes an operation's request of that length a StreamRequest."""
    return _field_header(sampler_pb2.StreamRequest.DESCRIPTOR.fields_by_name[name].number, length)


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


class Encoder:
    """A request whose tensors stay in the caller's memory until `serialize` copies them, once.

    Protobuf would copy each tensor into the message and again out of it. So the message goes
    without their data, which follows in further occurrences of the same fields: parsers merge them.
    The logits come whole in one occurrence, which is what lets the server leave them in place.
    """

    def __init__(self, request: Request, fields: Fields, region: Region | None = None) -> None:
        self.name = request.operation.name
        self._message = _REQUESTS[self.name]()
        self._parts: list[Any] = []
        self._part_bytes = 0
        self.logit_bytes = 0  # Of those in the region.
        if region is None:
            self._put_logits(fields["scores"])
        else:
            self._put_shared(
                getattr(self._message, request.operation.input_name), fields["scores"], region
            )
            if request.plan.inplace:
                self._message.in_place = True
        if "mask_index" in fields and "bitmask" in fields:
            fields = {**fields, **_used_masks(fields["bitmask"], fields["mask_index"])}
        for name, value in fields.items():
            if name not in _NOT_SENT:
                self._put(self._path(name), value)

    def size(self) -> int:
        return int(self._message.ByteSize()) + self._part_bytes

    def serialize(self, before: bytes = b"") -> bytes:
        return b"".join([before, self._message.SerializeToString(), *self._parts])

    def enveloped(self, number: int = 0) -> bytes:
        """As a StreamRequest with that ID."""
        start = sampler_pb2.StreamRequest(id=number).SerializeToString()
        return self.serialize(start + operation_header(self.name, self.size()))

    def _put_logits(self, logits: Matrix) -> None:
        array = logits.array.reshape(logits.rows, logits.columns)
        tensor = tensor_pb2.Tensor(dtype=_DTYPES[logits.dtype], shape=array.shape)
        header = tensor.SerializeToString() + _field_header(_RAW, array.nbytes)
        self._append(_field_header(_LOGITS, len(header) + array.nbytes) + header, array)

    def _put_shared(self, tensor: Any, logits: Matrix, region: Region) -> None:
        tensor.dtype = _DTYPES[logits.dtype]
        tensor.shape.extend((logits.rows, logits.columns))
        tensor.row_stride = logits.row_stride
        elements = (logits.rows - 1) * logits.row_stride + logits.columns
        tensor.region.offset = address_of(logits.array) - region.address
        tensor.region.size = self.logit_bytes = elements * logits.array.itemsize

    def _append(self, header: bytes, array: Array) -> None:
        self._parts += [header, array] if array.flags.c_contiguous else [header, *array]
        self._part_bytes += len(header) + array.nbytes

    def _path(self, name: str) -> tuple[str, ...]:
        members = self._message.DESCRIPTOR.fields_by_name
        if name in members:
            return (name,)
        return _PATHS.get(name) or next(
            (group, name)
            for group in ("shaping", "seeding", "details")
            if name in members[group].message_type.fields_by_name
        )

    def _find(self, path: tuple[str, ...]) -> tuple[Any, list[int]]:
        """The member at a path, and the field numbers that lead to it."""
        member, numbers = self._message, []
        for name in path:
            numbers.append(member.DESCRIPTOR.fields_by_name[name].number)
            member = getattr(member, name)
        return member, numbers

    def _put(self, path: tuple[str, ...], value: Any) -> None:
        member, _ = self._find(path)
        if isinstance(value, Matrix):
            path += ("words",) if value.dtype == "int32" else ()
            self._put_tensor(path, value.array.reshape(value.rows, value.columns), value.dtype)
        elif isinstance(value, Lists):
            self._put_lists(path, member, value)
        elif isinstance(value, np.ndarray):
            member.extend(value.tolist())
        elif hasattr(member, "DESCRIPTOR"):
            _put_parameter(member, value)
        else:
            setattr(self._find(path[:-1])[0], path[-1], value)

    def _put_lists(self, path: tuple[str, ...], message: Any, lists: Lists) -> None:
        if lists.starts is not None:
            lists = _compact(lists)
            message.starts.extend(lists.starts.tolist())
        if lists.lengths is not None:
            message.lengths.extend(lists.lengths.tolist())
        if lists.present is not None:
            message.present.extend(lists.present.astype(bool).tolist())
        for name in ("ids", "biases", "counts"):
            if (array := getattr(lists, name)) is not None:
                self._put_tensor((*path, name), array, array.dtype.name)

    def _put_tensor(self, path: tuple[str, ...], array: Array, dtype: str) -> None:
        tensor, numbers = self._find(path)
        tensor.dtype = _DTYPES[dtype]
        tensor.shape.extend(array.shape)
        header = b""
        for number in reversed([*numbers, _RAW]):
            header = _field_header(number, len(header) + array.nbytes) + header
        self._append(header, array)


def _used_masks(bitmask: Matrix, index: Array) -> Fields:
    """Of a pool with more masks than there are rows, sends those that rows name."""
    if bitmask.rows <= max(len(index), 1):
        return {}
    named = (index >= 0) & (index < bitmask.rows)
    used = np.union1d(index[named], [0])
    return {
        "bitmask": bitmask._replace(array=bitmask.array[used], rows=len(used)),
        "mask_index": np.where(named, np.searchsorted(used, index), index),
    }


def _put_parameter(message: Any, value: Any) -> None:
    field = message.DESCRIPTOR.fields_by_name["value"]
    is_enum, is_counter = (field.type == field.TYPE_ENUM, field.type == field.TYPE_FIXED64)
    if not isinstance(value, PerRow):
        message.value = value + 1 if is_enum else value % 2**64 if is_counter else value
        return
    rows = value.values
    if is_enum:  # On the wire, 0 is an unset row.
        rows = rows + 1 if value.present is None else (rows + 1) * value.present
    elif value.present is not None:
        message.present.extend(value.present.astype(bool).tolist())
    if is_counter:
        rows = rows.astype(np.uint64)
    message.rows.extend((rows.astype(bool) if field.type == field.TYPE_BOOL else rows).tolist())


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
            max(encoder.size() + _ENVELOPE, encoder.logit_bytes, reply + _REPLY_OVERHEAD),
            limits.max_message_bytes,
        ),
        (scores.rows * longest, limits.max_list_ids),
        (scores.rows * scores.columns * fields.get("draws", 1), limits.max_drawn_logits),
    ]
    return float(max(used / limit for used, limit in shares))


def _tensor_array(tensor: Any) -> Array:
    return np.frombuffer(tensor.raw, _HOST_DTYPES[tensor.dtype]).reshape(tuple(tensor.shape))


def _reply_array(reply: Any, name: str, rows: int) -> Array:
    """One output of a reply, with a row or chain in each row; None if no row asked for it."""
    if name == "status":
        return np.array(reply.statuses) - 1
    if name == "counts":
        return np.array(reply.accepted)
    if name == "tokens":
        return np.array(reply.token_ids).reshape(rows, -1)
    if not hasattr(reply, "details"):
        return _tensor_array(getattr(reply, name))
    name = _DETAILS.get(name, name)
    if not reply.details.HasField(name):
        return None
    array = _tensor_array(getattr(reply.details, name))
    return array.reshape(rows, reply.width, *array.shape[1:]) if hasattr(reply, "width") else array


def read_reply(request: Request, piece: Piece, reply: Any, outputs: dict[str, Array]) -> None:
    """Copies a piece's reply into its rows of `outputs`, which may be wider than the reply."""
    rows = piece.rows.stop - piece.rows.start
    for name, whole in outputs.items():
        if name == "logits" and not reply.HasField(name):  # They were written in their region.
            continue
        target = np.atleast_2d(whole)[piece.rows] if name == "logits" else whole[piece.rows]
        array = _reply_array(reply, name, rows)
        if array is not None and array.ndim > target.ndim:
            array = array[..., 0]
        if array is None or array.shape != target.shape:
            target[...] = request.plan.outputs[name].padding
        if array is not None:
            common = tuple(map(slice, map(min, array.shape, target.shape)))
            target[common] = array[common]
    if "failed_token" in piece.fields:
        failed = outputs["status"][piece.rows] != 0
        outputs["tokens"][piece.rows][failed] = piece.fields["failed_token"]
