"""Each operation's options, and the outputs that they call for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, get_args

from logitd import _reader as read
from logitd._fields import MAX_DRAWS, MAX_ROWS, MAX_TOP_K, MAX_TOP_LOGPROBS, Fields, Matrix, PerRow
from logitd._memory import is_array
from logitd._reader import Reader
from logitd.options import LogprobMode, Order


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    padding: float = 0


Outputs: TypeAlias = dict[str, Output]
ReadOption: TypeAlias = Callable[[Reader, Any], Any]
NO_LOGPROB = float("-inf")


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    input_name: str
    options: dict[str, ReadOption]
    # Lists the outputs, and adds to the fields the widths that the library needs.
    lay_out: Callable[[Reader, Matrix, Fields, Fields], Outputs]
    draws: bool = False


def _parameter(scalar: Callable[[Any], Any], kind: read.Kind | None) -> ReadOption:
    return lambda reader, value: reader.parameter(value, scalar, kind)


def _setting(scalar: Callable[[Any], Any]) -> ReadOption:
    return lambda _, value: scalar(value)


def _vocab_size(value: Any) -> int:
    if (size := read.integer(value)) == 0:  # The library would take it for "all columns".
        raise ValueError("must be at least 1")
    return size


def _fill(value: Any) -> int:
    if not -(2**31) <= (fill := read.integer(value)) < 2**31:
        raise ValueError("must fit in a signed 32-bit integer")
    return fill


def _kept_cap(reader: Reader, value: Any) -> Any:
    """No kept set is larger than a row, so no output need be."""
    if is_array(value):
        value = reader.host_values(value).tolist()
    return reader.parameter(value, lambda cap: min(read.integer(cap), reader.columns), None)


def seconds(value: Any) -> float:
    if not 0 < (timeout := read.real(value)) <= 1e9:
        raise ValueError("must be a positive, finite number of seconds")
    return timeout


_REAL = _parameter(read.real, read.REALS)
_INTEGER = _parameter(read.integer, read.INTEGERS)
_COUNTER = _parameter(read.counter, read.INTEGERS)
_FLAG = _setting(read.flag)
_filter_values = read.choice("original", "processed")
PROCESSED = 2

_CALL = {"errors": _setting(read.choice("raise", "return")), "timeout": _setting(seconds)}
_SHAPING: dict[str, ReadOption] = {
    **_CALL,
    "vocab_size": _setting(_vocab_size),
    "bitmask": lambda reader, value: reader.bitmask(value, unset_word=-1),
    "mask_index": lambda reader, value: reader.filled_vector(value, reader.positions, unset=-1),
    "allowed_token_ids": Reader.lists,
    "banned_token_ids": Reader.lists,
    "logit_bias": Reader.biases,
    "repetition_penalty": _REAL,
    "frequency_penalty": _REAL,
    "presence_penalty": _REAL,
    "prompt_ids": Reader.lists,
    "prompt_mask": lambda reader, value: reader.bitmask(value, unset_word=0),
    "output_ids": lambda reader, value: reader.lists(value, counted=True),
    "temperature": _REAL,
    "top_k": _INTEGER,
    "top_p": _REAL,
    "min_p": _REAL,
    "order": _parameter(read.choice(*get_args(Order)), None),
}
_SEEDING = {"seed": _COUNTER, "offset": _COUNTER, "stream": _COUNTER}
_DETAILS: dict[str, ReadOption] = {
    "logprobs": _INTEGER,
    "logprob_mode": _parameter(read.choice(*get_args(LogprobMode)), None),
    "logprob_token_ids": Reader.lists,
    "entropy": _parameter(read.flag, read.FLAGS),
    "kept_cap": _kept_cap,
}
# These have no bearing on the outputs, so they can be laid over a plan that was made without them.
STEP_OPTIONS = frozenset([*_SHAPING, *_SEEDING, "draft_ids", "draft_probs"]).difference(_CALL)


def _width(reader: Reader, option: Any, limit: int) -> int:
    """The largest valid value of an option. A row that asks for more fails alone."""
    if is_array(option):
        option = reader.host_values(option).reshape(-1).tolist()
    values = option if read.is_sequence(option) else [option]
    return max((int(v) for v in values if v is not None and 0 <= v <= limit), default=0)


def _details(
    reader: Reader, options: Fields, fields: Fields, slots: tuple[int, ...], tokens: Output
) -> Outputs:
    outputs = {"tokens": tokens, "status": Output((reader.rows,), "int32")}
    if "logprobs" in fields:
        top = fields["top_width"] = _width(reader, options["logprobs"], MAX_TOP_LOGPROBS)
        outputs["logprobs"] = Output(tokens.shape, "float32", NO_LOGPROB)
        outputs["ranks"] = Output(tokens.shape, "int32")
        outputs["top_ids"] = Output((*slots, top), "int64", -1)
        outputs["top_logprobs"] = Output((*slots, top), "float32", NO_LOGPROB)
    if "logprob_token_ids" in fields:
        named = max(fields["logprob_token_ids"].max_length, 0)
        outputs["named_logprobs"] = Output((*slots, named), "float32", NO_LOGPROB)
    if fields.get("entropy"):
        outputs["entropy"] = Output(slots, "float32")
    if "kept_cap" in fields:
        largest = _width(reader, options["kept_cap"], 2**63)
        kept = fields["kept_width"] = min(largest, reader.columns)
        outputs["kept_sizes"] = Output(slots, "int32")
        outputs["kept_ids"] = Output((*slots, kept), "int32", -1)
    return outputs


def _sample(reader: Reader, logits: Matrix, options: Fields, fields: Fields) -> Outputs:
    shape: tuple[int, ...] = (logits.rows,)
    if "n" in fields:
        fields["draws"] = max(_width(reader, options["n"], MAX_DRAWS), 1)
        shape += (fields["draws"],)
    return _details(reader, options, fields, shape[:1], Output(shape, "int64", -1))


def _verify(reader: Reader, _: Matrix, options: Fields, fields: Fields) -> Outputs:
    fields["chains"] = reader.rows
    longest = fields["draft_ids"].max_length
    if not 0 <= longest <= MAX_ROWS - 1:
        raise ValueError("draft_ids: max_length is out of range")
    slots = (reader.rows, longest + 1)
    outputs = _details(reader, options, fields, slots, Output(slots, "int64", -1))
    return {**outputs, "counts": Output(slots[:1], "int32")}


def _filter(_: Reader, logits: Matrix, options: Fields, fields: Fields) -> Outputs:
    dtype = "float32" if fields.get("values") == PROCESSED else logits.dtype
    outputs = {"status": Output((logits.rows,), "int32")}
    if not fields.get("inplace"):
        fields["output_stride"] = logits.columns
        outputs["logits"] = Output((logits.rows, logits.columns), dtype)
    elif dtype != logits.dtype:
        raise ValueError(f'inplace: values="processed" needs float32 logits, not {logits.dtype}')
    return outputs


def _top_k(reader: Reader, scores: Matrix, options: Fields, fields: Fields) -> Outputs:
    if "k" not in fields or getattr(fields["k"], "present", None) is not None:
        raise ValueError("k: every row needs one")
    if "repeats" in fields:
        if "lengths" not in fields:
            raise ValueError("repeats: needs lengths")
        fields["sequences"] = max(len(fields["lengths"]), len(fields["repeats"]))
    for name in fields.keys() & {"lengths", "repeats"}:
        size = fields.get("sequences", scores.rows)
        if len(fields[name]) not in (1, size):
            unit = "sequences" if "repeats" in fields else "rows"
            raise ValueError(f"{name}: has {len(fields[name])} values for {size} {unit}")
        fields[name] = reader.vector(fields[name], read.INTEGERS, size)
    threshold = fields.get("threshold")
    if threshold is not None:
        fields["has_threshold"] = not isinstance(threshold, PerRow) or threshold.indirect
    fields["width"] = _width(reader, options["k"], MAX_TOP_K)
    shape = (scores.rows, fields["width"])
    outputs = {
        "indices": Output(shape, "int32", fields.get("fill", -1)),
        "status": Output(shape[:1], "int32"),
    }
    if fields.setdefault("with_values", fields.pop("values", True)):
        worst = float("inf" if fields.get("lowest_first") else "-inf")
        outputs["values"] = Output(shape, "float32", worst)
    return outputs


SAMPLE = Operation(
    "sample",
    "logits",
    {**_SHAPING, **_SEEDING, **_DETAILS, "n": _INTEGER, "failed_token": _setting(read.integer)},
    _sample,
    draws=True,
)
VERIFY = Operation(
    "verify",
    "logits",
    {
        **_SHAPING,
        **_SEEDING,
        **_DETAILS,
        "draft_ids": Reader.drafts,
        "draft_probs": lambda reader, value: reader.bulk(flatten_chains(value), read.SCORES),
    },
    _verify,
    draws=True,
)
FILTER = Operation(
    "filter",
    "logits",
    {**_SHAPING, "values": lambda _, value: _filter_values(value) + 1, "inplace": _FLAG},
    _filter,
)
TOP_K = Operation(
    "top_k",
    "scores",
    {
        **_CALL,
        "k": _INTEGER,
        "lengths": lambda reader, value: reader.filled_vector(value, None, unset=reader.columns),
        "repeats": lambda reader, value: reader.filled_vector(value, None, unset=1),
        "threshold": _REAL,
        "fill": _setting(_fill),
        "lowest_first": _FLAG,
        "sorted": _FLAG,
        "values": _FLAG,
    },
    _top_k,
)


def flatten_chains(scores: Any) -> Any:
    """Verify also takes [chains, positions, columns]."""
    return scores.reshape(-1, scores.shape[2]) if getattr(scores, "ndim", 0) == 3 else scores
