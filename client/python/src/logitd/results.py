"""What the operations return. Arrays are of the kind, and on the device, of the logits."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any, TypedDict

from logitd._fields import Array, Fields, noise_coordinates


class Status(enum.IntEnum):
    """The values of a result's `status` array."""

    OK = 0
    INVALID = 1
    NAN = 2
    EMPTY = 3


class Replay(TypedDict):
    """Keyword arguments under which a row, sent alone, draws the same tokens."""

    seed: int
    offset: int
    stream: int


@dataclass(eq=False)
class _Drawn:
    tokens: Array
    status: Array
    _seeding: Fields = field(repr=False)
    # Each is None unless the call asked for it.
    logprobs: Array = None
    ranks: Array = None
    top_ids: Array = None
    top_logprobs: Array = None
    named_logprobs: Array = None
    entropy: Array = None
    kept_sizes: Array = None
    kept_ids: Array = None

    @property
    def kept_overflow(self) -> Array:
        """True where the kept set is larger than `kept_cap`, and so is not in `kept_ids`."""
        return None if self.kept_ids is None else (self.kept_ids >= 0).sum(-1) < self.kept_sizes

    def replay(self, row: int) -> Replay:
        """The row's noise coordinates. Ask before changing any seed or offset array in place."""
        seed, offset, stream = noise_coordinates(self._seeding, range(len(self.status))[row])
        return Replay(seed=seed, offset=offset, stream=stream)


@dataclass(eq=False)
class SampleResult(_Drawn):
    """`tokens` is int64 [rows], or [rows, n] whenever `n` is passed."""


@dataclass(eq=False)
class VerifyResult(_Drawn):
    """`tokens` is int64 [chains, longest chain + 1], padded with -1.

    `counts` holds each chain's accepted drafts. A served chain emits one token more than that.
    """

    counts: Array = None


@dataclass(eq=False)
class TopKResult:
    """`indices` is int32 [rows, k], and `values` float32 unless the call passed values=False."""

    indices: Array
    status: Array
    values: Array = None


@dataclass(frozen=True)
class Info:
    """A server, as it describes itself."""

    version: str
    backend: str
    devices: list[dict[str, Any]]
    limits: dict[str, int]
