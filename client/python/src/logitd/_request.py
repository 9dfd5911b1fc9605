"""Turns the arguments of a method into a request, and a request's outputs into its result."""

from __future__ import annotations

import difflib
import itertools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from logitd import _reader as read
from logitd._fields import Array, Fields, Matrix, PerRow
from logitd._memory import HOST, Memory, dtype_name, is_array, is_tensor, loaded_torch, to_numpy
from logitd._operations import (
    FILTER,
    PROCESSED,
    SAMPLE,
    STEP_OPTIONS,
    TOP_K,
    VERIFY,
    Operation,
    flatten_chains,
)
from logitd._reader import Reader
from logitd.errors import InvalidArgumentError, RowError
from logitd.options import Params
from logitd.results import SampleResult, Status, TopKResult, VerifyResult

_BAD_ARGUMENT = (TypeError, ValueError, OverflowError)
SEEDING = ("seed", "offset", "stream")
NO_PARAMS = Params()  # Keeps the plans of calls that pass every option by name.
_MAX_PLANS = 4096
_Kept = TypeVar("_Kept")


def read_options(operation: Operation, reader: Reader, options: Fields) -> Fields:
    fields = {}
    for name, value in options.items():
        read_option = operation.options.get(name)
        if read_option is None:
            close = difflib.get_close_matches(name, operation.options, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise InvalidArgumentError(f"{operation.name} has no option {name}{hint}")
        try:
            fields[name] = read_option(reader, value)
        except _BAD_ARGUMENT as error:
            raise InvalidArgumentError(f"{name}: {error}") from None
    return fields


def require_offsets(seed: Any, offset: Any) -> None:
    """Refuses a row that has a seed and no offset."""
    if seed is None or type(offset) is int or is_array(offset):
        return
    seeds = seed if read.is_sequence(seed) else [seed]
    offsets = offset if read.is_sequence(offset) else [offset]
    pairs = zip(itertools.cycle(seeds), itertools.cycle(offsets))
    for own_seed, own_offset in itertools.islice(pairs, max(len(seeds), len(offsets))):
        if own_seed is not None and own_offset is None:
            raise InvalidArgumentError(
                "a seed needs an offset, or every step would get the same noise: "
                "pass the decoding step, or offset=0 for a single draw"
            )


class Plan:
    """Options read for batches of one shape, with the outputs that they call for."""

    def __init__(
        self, operation: Operation, reader: Reader, scores: Matrix, options: Fields, step: Fields
    ) -> None:
        fields = read_options(operation, reader, options)
        every_field = {**fields, **step}
        try:
            self.outputs = operation.lay_out(reader, scores, options, every_field)
        except ValueError as error:
            raise InvalidArgumentError(str(error)) from None
        self.fields = {name: value for name, value in every_field.items() if name not in step}
        self.raises = not self.fields.pop("errors", 0)
        self.timeout: float | None = self.fields.pop("timeout", None)
        self.inplace: bool = self.fields.pop("inplace", False)
        self.seeding = {name: fields[name] for name in SEEDING if name in fields}
        self.allocators: list[tuple[str, Callable[[], Array]]] = [
            (name, reader.memory.allocator(output.shape, output.dtype))
            for name, output in self.outputs.items()
        ]
        self.rows = reader.rows
        self.is_current = not reader.stale  # Whether later calls can use it.
        self.native: Any = None  # Local's binding of `fields`.


def needs_seed(seed: Any) -> bool:
    """Whether some row has none under this field."""
    return seed is None or (type(seed) is PerRow and seed.present is not None)


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(8), "little", signed=True)


def keep(params: Params, key: Any, plan: _Kept) -> _Kept:
    plans = params._plans
    if len(plans) >= _MAX_PLANS:
        if params is not NO_PARAMS:  # Its plans own arrays that CUDA graphs may still read.
            return plan
        plans.clear()
    kept: _Kept = plans.setdefault(key, plan)
    return kept


class Request:
    """One call: a plan, which Params may have kept, and the `step` fields that go over it."""

    __slots__ = (
        "copied",
        "memory",
        "operation",
        "options",
        "params",
        "plan",
        "scores",
        "seeding",
        "source",
        "step",
    )

    def __init__(
        self,
        operation: Operation,
        memory: Memory,
        source: Any,
        params: Any,
        options: Fields,
        shared: Matrix | None = None,
        region: range | None = None,
    ) -> None:
        """`shared` describes `source` if that lies in a server's `region`, and so is not read."""
        self.operation = operation
        self.memory = memory
        self.params = params
        self.options = options
        self.source = source
        try:
            if memory is HOST and not is_array(source):
                source = np.array(source, np.float32)
            if operation is VERIFY:
                source = flatten_chains(source)
            scores, self.copied = (
                (shared, False) if shared else read.read_matrix(memory, source, read.SCORES)
            )
        except _BAD_ARGUMENT as error:
            raise InvalidArgumentError(f"{operation.input_name}: {error}") from None
        self.scores = scores
        self.plan, self.step = self._read_options(region)
        self.seeding = self.plan.seeding | {
            name: self.step[name] for name in SEEDING if name in self.step
        }
        self.step["scores"] = scores
        if operation.draws:
            if needs_seed(self.seeding.get("seed")):
                # Chosen here, so that every piece of a split batch has the same one.
                fresh = fresh_seed()
                self.step["request_seed"] = fresh
                self.seeding = {**self.seeding, "request_seed": fresh}
        elif self.plan.inplace:
            self._check_writable()
            self.step["output_stride"] = scores.row_stride

    def _read_options(self, region: range | None) -> tuple[Plan, Fields]:
        operation, scores = self.operation, self.scores
        params = NO_PARAMS if self.params is None else self.params
        if not isinstance(params, Params):
            raise InvalidArgumentError(
                f"params must be logitd.Params, not {type(params).__name__}; pass options by name"
            )
        # Options that shape the outputs belong to the plan. If they are simple, they can key it.
        varying, shaping, keyable = {}, {}, True
        for name, value in self.options.items():
            if value is None:
                continue
            if name in params._options:
                raise InvalidArgumentError(f"{name}: given both in Params and by name")
            if name in STEP_OPTIONS:
                varying[name] = value
            else:
                shaping[name] = value
                keyable = keyable and type(value) in (str, int, bool)
        if operation is VERIFY and "draft_ids" not in varying:
            raise InvalidArgumentError("draft_ids: must be given")
        if operation.draws:
            require_offsets(self.option("seed"), self.option("offset"))

        # draft_ids comes first, and tells the reader how many chains there are.
        reader = Reader(self.memory, scores.rows, scores.rows, scores.columns, region)
        step = read_options(operation, reader, varying)
        key: tuple[Any, ...] = (operation, self.memory, region, scores[1:4], *shaping.items())
        if operation is VERIFY:
            key += (reader.rows, step["draft_ids"].max_length)
        plan = params._plans.get(key) if keyable else None
        if plan is None:
            reader.stale = False
            plan = Plan(operation, reader, scores, params._options | shaping, step)
            if keyable and plan.is_current:
                plan = keep(params, key, plan)
        return plan, step

    def option(self, name: str) -> Any:
        """An option as the caller gave it."""
        value = self.options.get(name)
        if value is None and self.params is not None:
            return self.params._options.get(name)
        return value

    def _check_writable(self) -> None:
        source = self.source
        writable = source.flags.writeable if isinstance(source, np.ndarray) else is_tensor(source)
        if not writable or (self.scores.rows > 1 and self.scores.row_stride == 0):
            raise InvalidArgumentError("inplace: logits must be a writable array, not a broadcast")

    def new_outputs(self) -> dict[str, Array]:
        outputs = {}
        for name, allocate in self.plan.allocators:
            outputs[name] = allocate()
        if self.plan.inplace:
            outputs["logits"] = self.scores.array
        return outputs

    def result(
        self, outputs: dict[str, Array], explain: Callable[[list[int]], dict[int, str]] | None
    ) -> Any:
        """Raises RowError for failed rows, unless asked not to. `explain` names invalid values."""
        status = outputs["status"]
        if self.memory is HOST and is_tensor(self.source):
            outputs = {name: self._as_tensor(name, array) for name, array in outputs.items()}
        operation = self.operation
        if operation is SAMPLE:
            result: Any = SampleResult(_seeding=self.seeding, **outputs)
        elif operation is VERIFY:
            result = VerifyResult(_seeding=self.seeding, **outputs)
        elif operation is TOP_K:
            result = TopKResult(**outputs)
        else:
            result = self._filtered(outputs["logits"])
        if self.plan.raises and (status := to_numpy(status)).any():
            rows = np.flatnonzero(status).tolist()
            invalid = np.flatnonzero(status == Status.INVALID).tolist()
            reasons = explain(invalid) if invalid and explain else {}
            raise RowError(rows, [Status(code) for code in status[rows]], reasons, result)
        return result

    def _as_tensor(self, name: str, array: Array) -> Array:
        if is_tensor(array):  # A shared GPU buffer that was filtered in place.
            return array
        torch = loaded_torch()
        tensor = torch.from_numpy(array)
        if self.operation is FILTER and name == "logits" and array.dtype == np.int16:
            tensor = tensor.view(torch.bfloat16)
        return tensor if self.source.is_cpu else tensor.to(self.source.device)

    def _filtered(self, filtered: Array) -> Array:
        """Gives Filter's output the shape and dtype of the caller's logits."""
        source, inplace = self.source, self.plan.inplace
        if inplace and getattr(source, "requires_grad", False):
            # So that autograd refuses to use the values that were here before.
            loaded_torch().autograd.graph.increment_version(source)
        if inplace and not self.copied:
            return source
        if not is_array(source):
            return filtered.reshape(np.shape(source))
        plain = source.detach() if is_tensor(source) else source
        if filtered.dtype == np.int16:
            filtered = filtered.view(source.dtype)
        if source.ndim == 1:
            filtered = filtered.reshape(-1)
        rounded = dtype_name(source.dtype) != self.scores.dtype
        if rounded and self.plan.fields.get("values") != PROCESSED:
            where = loaded_torch().where if is_tensor(source) else np.where
            filtered = where(filtered == -np.inf, -np.inf, plain)
        if not inplace:
            return filtered
        plain[...] = filtered
        return source
