"""Reads replies into output arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from logitd._fields import Array
from logitd._request import Request
from logitd._split import Piece
from logitd._wire import DTYPES
from logitd.errors import error_for
from logitd.v1 import sampler_pb2

_HOST_DTYPES = {code: np.dtype(name.replace("bfloat16", "int16")) for name, code in DTYPES.items()}
_INTEGERS = {"tokens": "token_ids", "counts": "accepted", "status": "statuses"}
_OWN_TENSORS = frozenset(["logits", "indices", "values"])
_DETAILS = {"logprobs": "token_logprobs", "entropy": "entropies"}


def path_of(name: str) -> tuple[str, ...]:
    """Where an output is in a reply."""
    if name in _INTEGERS:
        return (_INTEGERS[name],)
    return (name, "raw") if name in _OWN_TENSORS else ("details", _DETAILS.get(name, name), "raw")


def parse(reply: bytes, operation: str) -> Any:
    """The operation's reply in a StreamResponse."""
    return outcome(sampler_pb2.StreamResponse.FromString(reply), operation)


def outcome(reply: sampler_pb2.StreamResponse, operation: str) -> Any:
    if reply.HasField("error"):
        raise error_for(reply.error.code, reply.error.message)
    return getattr(reply, operation)


def read_output(reply: Any, name: str, padding: float, target: Array) -> None:
    """Copies one output into `target`, which has the reply's rows or chains and may be wider."""
    holder = field = reply
    for step in path_of(name):
        holder, field = field, getattr(field, step)
    if not isinstance(field, bytes):
        array = np.asarray(field) - 1 if name == "status" else np.asarray(field)
    elif holder.dtype:
        array = np.frombuffer(field, _HOST_DTYPES[holder.dtype])
    else:  # No row asked for it.
        target[...] = padding
        return
    if array.size == target.size:
        target[...] = array.reshape(target.shape)
        return
    target[...] = padding
    if array.size:
        slots = (reply.width,) if hasattr(reply, "width") and target.ndim == 3 else ()
        array = array.reshape(len(target), *slots, -1)
        common = tuple(map(slice, map(min, array.shape, target.shape)))
        target[common] = array[common]


def read_reply(request: Request, piece: Piece, reply: Any, outputs: dict[str, Array]) -> None:
    """Copies a piece's reply into its rows of `outputs`."""
    for name, whole in outputs.items():
        if name == "logits" and not reply.HasField(name):  # They were written in their region.
            continue
        target = np.atleast_2d(whole)[piece.rows] if name == "logits" else whole[piece.rows]
        padding = request.plan.outputs[name].padding if name != "logits" else 0
        read_output(reply, name, padding, target)
    if "failed_token" in piece.fields:
        failed = outputs["status"][piece.rows] != 0
        outputs["tokens"][piece.rows][failed] = piece.fields["failed_token"]
