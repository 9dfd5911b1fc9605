"""The sampler inside the caller's process."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from typing import Any

from logitd._fields import MAX_ROWS, Array, Fields
from logitd._memory import HOST, CudaMemory, cuda_memory
from logitd._operations import SAMPLE, Operation
from logitd._reader import integer
from logitd._request import Request, keep
from logitd._split import Piece, split
from logitd._step import Step, has_frozen_noise, refuse_frozen_capture, step_key
from logitd.errors import ROWS_SHOWN, InvalidArgumentError, NotBuiltError
from logitd.options import Params
from logitd.results import Info
from logitd.sampler import Sampler


def _load_extension() -> Any:
    try:
        return importlib.import_module("logitd._native")
    except ImportError as error:
        note = Path(__file__).with_name("_missing.txt")
        cause = f"was not built: {note.read_text()}" if note.exists() else f"did not load: {error}"
        raise NotBuiltError(
            f"logitd.Local needs the native extension, which {cause.strip()}. Install logitd from "
            "source with a C++20 compiler and the headers of Python, Abseil and Highway (on Debian "
            "or Ubuntu: g++ python3-dev libabsl-dev libhwy-dev), and nvcc for CUDA tensors. "
            "logitd.Client needs none of these."
        ) from error


class Local(Sampler):
    """Runs the kernels where the logits are: on the CPU, or on their GPU's current stream.

    CPU work is spread over up to `threads` threads (0: one for each core) without the GIL. A call
    on CUDA tensors, with its arrays on that GPU and errors="return", does not synchronize.
    """

    def __init__(self, threads: int = 0) -> None:
        if not 0 <= integer(threads) <= 4096:
            raise InvalidArgumentError("threads: must be from 0 to 4096")
        self._native = _load_extension()
        self._cpu = self._native.Cpu(threads)
        self._threads = threads

    def info(self) -> Info:
        """`backend` is "cuda" if this build also takes CUDA tensors; `devices` is the CPU."""
        backend = "cuda" if self._native.HAS_CUDA else "cpu"
        devices = [{"index": 0, "name": self._cpu.name()}]
        return Info(self._native.VERSION, backend, devices, dict(self._native.LIMITS))

    def close(self) -> None:
        self._cpu = self._native.Cpu(self._threads)  # Its threads start only on use.

    def _run(self, operation: Operation, source: Any, params: Params | None, options: Any) -> Any:
        memory: Any = HOST
        key = None
        if getattr(source, "is_cuda", False):
            if operation is SAMPLE and type(params) is Params:
                key = step_key(source, options)
                if (step := params._plans.get(key)) is not None:
                    return step(source, options)
            if not self._native.HAS_CUDA:
                raise NotBuiltError(
                    "this logitd was built without CUDA: install it again with nvcc on PATH, "
                    "or pass CPU tensors"
                )
            memory = cuda_memory(source.get_device())
        request = Request(operation, memory, source, params, options)
        if memory is not HOST:
            _check_capture(request, memory)
        outputs = request.new_outputs()
        plan = request.plan
        if 0 < request.scores.rows <= MAX_ROWS:
            if plan.native is None:
                plan.native = self._native.Call(operation.name, plan.fields)
            self._execute(plan.native, memory, request.step, outputs)
            if key and params and plan.is_current and not (plan.raises or request.copied):
                keep(params, key, Step(request, memory))
        else:
            call = self._native.Call(operation.name, {})
            for piece in split(request, _load):
                own = {name: array[piece.rows] for name, array in outputs.items()}
                self._execute(call, memory, piece.fields, own)
        return request.result(outputs, functools.partial(self._explain, request))

    def _execute(self, call: Any, memory: Any, fields: Fields, outputs: dict[str, Array]) -> None:
        if memory is HOST:
            call.run(fields, outputs, self._cpu)
        else:
            call.launch(fields, outputs, memory.index, memory.current_stream(), memory.scratch)

    def _explain(self, request: Request, rows: list[int]) -> dict[int, str]:
        if request.memory is not HOST:  # Only values on the host can be named.
            request = Request(
                request.operation, HOST, request.source, request.params, request.options
            )
        outputs = request.new_outputs()
        call = self._native.Call(request.operation.name, {})
        reasons = {}
        for piece in split(request, _load):
            own = {name: array[piece.rows] for name, array in outputs.items()}
            for row in rows[:ROWS_SHOWN]:
                if piece.rows.start <= row < piece.rows.stop:
                    reasons[row] = call.explain(piece.fields, own, row - piece.rows.start)
        return reasons


def _load(piece: Piece) -> float:
    return float(piece.fields["scores"].rows / MAX_ROWS)


def _check_capture(request: Request, memory: CudaMemory) -> None:
    if request.plan.raises:
        memory.refuse_capture('errors="return", since raising would wait for the statuses')
    if has_frozen_noise(request):
        refuse_frozen_capture(memory)
