"""A decoding step that is ready to be launched again."""

from __future__ import annotations

from typing import Any

from logitd._fields import Array, Fields
from logitd._memory import CudaMemory
from logitd._request import Request, fresh_seed
from logitd.results import SampleResult

_GRAPH_NEEDS = "the seed or the offset in a CUDA tensor, or replays would draw alike"


def has_frozen_noise(request: Request) -> bool:
    """Whether every replay of a CUDA graph would draw with the same noise."""
    return request.operation.draws and not (
        getattr(request.option("offset"), "is_cuda", False)
        or getattr(request.option("seed"), "is_cuda", False)
    )


def refuse_frozen_capture(memory: CudaMemory) -> None:
    memory.refuse_capture(_GRAPH_NEEDS)


def step_key(logits: Array, options: Fields) -> tuple[Any, ...] | None:
    """Equal for the calls that one Step can serve; None if the options call for more."""
    if options:
        offset = options.get("offset")
        if len(options) > 1 or type(offset) is not int or not 0 <= offset < 2**63:
            return None
    return (logits.get_device(), logits.dtype, logits.shape, logits.stride(), len(options))


class Step:
    """Repeats a `sample` on a GPU with other logits of the same layout, and another offset.

    A serving loop makes this call once a token, and reading its arguments afresh would take as long
    as the kernel does.
    """

    __slots__ = ("_allocators", "_frozen", "_launch", "_layout", "_memory", "_seeding", "_unseeded")

    def __init__(self, request: Request, memory: CudaMemory) -> None:
        self._memory = memory
        self._launch = request.plan.native.launch
        self._allocators = request.plan.allocators
        self._seeding = request.plan.seeding
        self._layout = request.scores[1:]
        self._unseeded = "request_seed" in request.step
        self._frozen = has_frozen_noise(request)

    def __call__(self, logits: Array, options: Fields) -> SampleResult:
        memory = self._memory
        if self._frozen:
            refuse_frozen_capture(memory)
        if self._unseeded:
            options["request_seed"] = fresh_seed()
        seeding = self._seeding | options if options else self._seeding
        options["scores"] = (logits, *self._layout)
        outputs = {}
        for name, allocate in self._allocators:
            outputs[name] = allocate()
        self._launch(options, outputs, memory.index, memory.current_stream(), memory.scratch)
        return SampleResult(_seeding=seeding, **outputs)
