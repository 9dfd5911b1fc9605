"""Samples a Transformers model's `generate()` through logitd. Needs torch and transformers."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

import torch
from transformers import LogitsProcessorList

from logitd._fields import Array
from logitd.errors import InvalidArgumentError
from logitd.options import Params, SampleOptions, TokenLists
from logitd.sampler import Sampler

_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
# Each step sets these itself, or could not use their results.
_RESERVED = ("n", "errors", "failed_token", "prompt_ids", "output_ids", "offset")


def generate(model: Any, sampler: Sampler, *inputs: Any, grammar: Any = None, **kwargs: Any) -> Any:
    """Returns `model.generate(*inputs, **kwargs)`, with each token drawn by `sampler`.

    Keyword arguments that `Sampler.sample` knows, such as `temperature`, `top_p` and `seed`, go to
    it, under its defaults and not the model's. Step i draws with offset i. `do_sample=False` is
    greedy. `grammar` is an xgrammar CompiledGrammar, or a list with one or None for each row.
    """
    options = {name: kwargs.pop(name) for name in kwargs.keys() & SampleOptions.__optional_keys__}
    if reserved := options.keys() & _RESERVED:
        raise InvalidArgumentError(f"generate does not take {', '.join(sorted(reserved))}")
    if kwargs.pop("num_beams", 1) != 1:
        raise InvalidArgumentError("num_beams: logitd samples, and does no beam search")
    if kwargs.pop("do_sample", True) is False:
        options["temperature"] = 0.0
    if options.get("seed") is None:
        options["seed"] = secrets.randbits(64)
    if "repetition_penalty" in options:
        kwargs["repetition_penalty"] = 1.0  # Or the model's own setting would apply as well.
    step = _Step(sampler, options, grammar, kwargs.get("attention_mask"))
    processors = LogitsProcessorList([*(kwargs.pop("logits_processor", None) or ()), step])
    # The step leaves one token standing, which greedy search then takes.
    return model.generate(
        *inputs, do_sample=False, num_beams=1, logits_processor=processors, **kwargs
    )


class _Grammars:
    """Tracks each row's place in its grammar, and the tokens that may come next."""

    def __init__(self, grammar: Any, rows: int) -> None:
        import xgrammar

        grammars = grammar if isinstance(grammar, Sequence) else [grammar] * rows
        if len(grammars) != rows:
            raise InvalidArgumentError(f"grammar: has {len(grammars)} values for {rows} rows")
        given = {row: own for row, own in enumerate(grammars) if own is not None}
        self._matchers = {row: xgrammar.GrammarMatcher(own) for row, own in given.items()}
        vocabulary = max((own.tokenizer_info.vocab_size for own in given.values()), default=1)
        self._bitmask = xgrammar.allocate_token_bitmask(rows, vocabulary)

    def options(self) -> dict[str, Any]:
        for row, matcher in self._matchers.items():
            matcher.fill_next_token_bitmask(self._bitmask, row)
        index = [row if row in self._matchers else None for row in range(len(self._bitmask))]
        return {"bitmask": self._bitmask, "mask_index": index}

    def accept(self, tokens: list[int]) -> None:
        for row, matcher in list(self._matchers.items()):
            if not matcher.accept_token(tokens[row]):
                raise InvalidArgumentError(f"grammar: row {row} refused token {tokens[row]}")
            if matcher.is_terminated():
                del self._matchers[row]


class _Step:
    """The logits processor of one generation."""

    def __init__(
        self, sampler: Sampler, options: dict[str, Any], grammar: Any, attention_mask: Array
    ) -> None:
        self._sampler = sampler
        self._params = Params(**options)
        self._penalizes = any(options.get(name) is not None for name in _PENALTIES)
        self._grammar = grammar
        self._grammars: _Grammars | None = None
        self._attention_mask = attention_mask
        self._prompts: TokenLists | None = None
        self._prompt_width = 0
        self._offset = 0

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        if self._offset == 0:
            self._begin(input_ids)
        if input_ids.shape[1] != self._prompt_width + self._offset:
            raise InvalidArgumentError("generate takes one token a step, so no assisted decoding")
        options = self._grammars.options() if self._grammars else {}
        if self._penalizes:
            options.update(prompt_ids=self._prompts, output_ids=input_ids[:, self._prompt_width :])
        tokens = self._sampler.sample(scores, self._params, offset=self._offset, **options).tokens
        self._offset += 1
        if self._grammars:
            self._grammars.accept(tokens.tolist())
        return torch.full_like(scores, float("-inf")).scatter_(1, tokens[:, None], 0.0)

    def _begin(self, input_ids: Array) -> None:
        rows, self._prompt_width = input_ids.shape
        if self._grammar is not None:
            self._grammars = _Grammars(self._grammar, rows)
        # Padding is no part of a prompt. An encoder's mask says nothing of the decoder's IDs.
        mask = self._attention_mask
        if mask is None or mask.shape != input_ids.shape:
            mask = torch.ones_like(input_ids)
        mask = mask.to(input_ids.device, torch.bool)
        lengths = mask.sum(1)
        starts = lengths.cumsum(0) - lengths
        self._prompts = TokenLists(input_ids[mask], lengths, starts, max_length=self._prompt_width)
