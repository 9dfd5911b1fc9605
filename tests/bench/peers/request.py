"""One of logitd's calls, in the forms that the peers take. Building these is never timed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


@dataclass
class Request:
    """`call` is the description that tests/bench/gpu/library.cc gives, with lists by row."""

    call: dict[str, Any]
    logits: Tensor  # A route may overwrite them.
    masks: Tensor | None = None
    draft_probs: Tensor | None = None

    def __post_init__(self) -> None:
        self.rows, self.vocabulary = self.logits.shape
        self.operation: str = self.call["operation"]
        self.greedy = not any(self.call["temperature"])
        self.logprobs: int = max(self.call["logprobs"])
        self.has_k = any(self.call["top_k"])
        self.has_p = min(self.call["top_p"]) < 1
        self.has_min_p = any(self.call["min_p"])
        self.has_penalties = any(self.call["output"])
        self.uniform = all(
            len(set(self.call[name])) == 1 for name in ("temperature", "top_k", "top_p", "min_p")
        )
        # The first row's. A k that is off keeps the whole row.
        self.k: int = min(self.call["top_k"][0] or self.vocabulary, self.vocabulary)
        self.p = float(self.call["top_p"][0])
        self.min_p = float(self.call["min_p"][0])

    def _tensor(self, values: list[Any], dtype: torch.dtype) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.logits.device)

    def _by_row(self, values: list[Any], dtype: torch.dtype = torch.float32) -> Tensor:
        """In Verify, a chain's value goes to each of its rows."""
        return self._tensor([v for v in values for _ in range(self.rows // len(values))], dtype)

    @cached_property
    def temperatures(self) -> Tensor:
        return self._by_row(self.call["temperature"])

    @cached_property
    def ks(self) -> Tensor:
        return self._by_row([k or self.vocabulary for k in self.call["top_k"]], torch.int32)

    @cached_property
    def ks_with_greedy(self) -> Tensor:
        return self.ks.masked_fill(self.temperatures == 0, 1)

    @cached_property
    def ps(self) -> Tensor:
        return self._by_row(self.call["top_p"])

    @cached_property
    def min_ps(self) -> Tensor:
        return self._by_row(self.call["min_p"])

    @cached_property
    def row_ids(self) -> Tensor:
        return self._tensor(list(range(self.rows)), torch.int32)

    @cached_property
    def seeds(self) -> Tensor:
        return self.row_ids.long()

    @cached_property
    def zeros(self) -> Tensor:
        return self._by_row([0], torch.int32)

    @cached_property
    def lengths(self) -> Tensor:
        return self._by_row([self.vocabulary], torch.int32)

    @cached_property
    def drafts(self) -> Tensor:
        return self._tensor(self.call["drafts"], torch.int32)

    @cached_property
    def bitmask(self) -> tuple[Tensor, Tensor | None] | None:
        """A mask for every row, and which rows to mask if not all."""
        if self.masks is None:
            return None
        index = self.call["mask_index"]
        masked = [row for row, mask in enumerate(index) if mask >= 0]
        if len(masked) == len(index):
            return self.masks, None
        return self.masks[self._tensor(index, torch.int64)], self._tensor(masked, torch.int32)

    @cached_property
    def penalties(self) -> tuple[Tensor, ...]:
        """The three penalties, the prompts as bitmasks and the outputs as counts, as in vLLM."""

        def counts(name: str, width: int) -> Tensor:
            places = [row * width + t for row, tokens in enumerate(self.call[name]) for t in tokens]
            index = self._tensor(places, torch.int64)
            table = self.zeros.new_zeros(self.rows * width)
            table.index_add_(0, index, torch.ones_like(index, dtype=torch.int32))
            return table.view(self.rows, width)

        seen = counts("prompt", -(-self.vocabulary // 32) * 32).clamp_(max=1)
        bits = seen.view(self.rows, -1, 32) << self._tensor(list(range(32)), torch.int32)
        names = ("repetition_penalty", "frequency_penalty", "presence_penalty")
        return (
            *(self._by_row(self.call[name]) for name in names),
            bits.sum(-1, dtype=torch.int32),
            counts("output", self.vocabulary),
        )
