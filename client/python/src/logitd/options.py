"""The options of each operation. docs/python.md describes their forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict

from logitd._fields import Array

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ArrayLike(Protocol):
    """A NumPy array or scalar, or a torch tensor."""

    @property
    def ndim(self) -> int: ...


@dataclass(frozen=True, eq=False)
class TokenLists:
    """A list of token IDs for each row, left in the arrays where the caller keeps them.

    `ids` is a matrix with a list in each row, cut short by `lengths`, or a vector that holds the
    lists end to end or at `starts`. `biases` (for logit_bias) and `counts` (for output_ids) have
    the shape of `ids`. For a vector on a GPU, `max_length` saves reading `lengths` back.
    """

    ids: Array
    lengths: Array = None
    starts: Array = None
    biases: Array = None
    counts: Array = None
    max_length: int | None = None


Order: TypeAlias = Literal["default", "min_p_first", "joint", "temperature_last"]
LogprobMode: TypeAlias = Literal["raw", "untruncated", "processed"]
Scores: TypeAlias = ArrayLike | Sequence[float] | Sequence[Sequence[float]]
Reals: TypeAlias = float | Sequence[float | None] | ArrayLike | None
Integers: TypeAlias = int | Sequence[int | None] | ArrayLike | None
Ids: TypeAlias = Sequence[int] | AbstractSet[int] | ArrayLike
IdLists: TypeAlias = Ids | Sequence[Ids | None] | TokenLists | None
Biases: TypeAlias = Mapping[int, float] | Sequence[Mapping[int, float] | None] | TokenLists | None
Masks: TypeAlias = Sequence[int] | ArrayLike | Sequence[Sequence[int] | ArrayLike | None] | None


class CallOptions(TypedDict, total=False):
    errors: Literal["raise", "return"]
    timeout: float | None


class ShapingOptions(CallOptions, total=False):
    vocab_size: int | None
    bitmask: Masks
    mask_index: Integers
    allowed_token_ids: IdLists
    banned_token_ids: IdLists
    logit_bias: Biases
    repetition_penalty: Reals
    frequency_penalty: Reals
    presence_penalty: Reals
    prompt_ids: IdLists
    prompt_mask: Masks
    output_ids: IdLists
    temperature: Reals
    top_k: Integers
    top_p: Reals
    min_p: Reals
    order: Order | Sequence[Order | None] | None


class DrawOptions(ShapingOptions, total=False):
    seed: Integers
    offset: Integers
    stream: Integers
    logprobs: Integers
    logprob_mode: LogprobMode | Sequence[LogprobMode | None] | None
    logprob_token_ids: IdLists
    entropy: bool | Sequence[bool | None] | ArrayLike | None
    kept_cap: Integers


class SampleOptions(DrawOptions, total=False):
    n: Integers
    failed_token: int


class FilterOptions(ShapingOptions, total=False):
    values: Literal["original", "processed"] | None
    inplace: bool


class VerifyOptions(DrawOptions, total=False):
    draft_probs: Scores | None


class TopKOptions(CallOptions, total=False):
    lengths: Integers
    repeats: Integers
    threshold: Reals
    fill: int
    lowest_first: bool
    sorted: bool
    values: bool


class _AnyOptions(SampleOptions, FilterOptions, total=False):
    pass


def _snapshot(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, AbstractSet):
        return list(value)
    if isinstance(value, TokenLists):
        return TokenLists(**{name: _snapshot(member) for name, member in vars(value).items()})
    if isinstance(value, list | tuple):
        return [_snapshot(item) for item in value]
    return value


class Params:
    """Options for `sample`, `filter` or `verify` that are read once and used for many calls.

    Numbers, lists and dicts are copied. Arrays are referred to, so each call sees what they hold
    at that time; change their contents, but not their size. Options that differ from call to call
    go beside it: `sampler.sample(logits, params, offset=step)`.
    """

    __slots__ = ("_options", "_plans", "_repeats")

    def __init__(self, **options: Unpack[_AnyOptions]) -> None:
        self._options = {
            name: _snapshot(value) for name, value in options.items() if value is not None
        }
        self._plans: dict[Any, Any] = {}
        self._repeats: dict[Any, Any] = {}

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"Params({options})"

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        # Plans hold addresses, which mean nothing to a copy.
        return None, {"_options": self._options, "_plans": {}, "_repeats": {}}
