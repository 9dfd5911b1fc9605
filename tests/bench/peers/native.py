"""The C++ benchmark of tests/bench/gpu, which makes the inputs and does all the timing."""

import ctypes
import json
import math
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from plan import LIBRARY, Cell, Sweep
from request import DTYPES, Request
from torch import Tensor


def _view(address: int, dtype: torch.dtype, *shape: int) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    memory = SimpleNamespace(__cuda_array_interface__=interface)
    return torch.as_tensor(memory, device="cuda").view(dtype).view(shape)


def _request(call: dict[str, Any], logits: Tensor) -> Request:
    rows, vocabulary = logits.shape
    request = Request(call, logits)
    if call["masks"]:
        request.masks = _view(call["masks"], torch.int32, call["mask_count"], -(-vocabulary // 32))
    if call["draft_probs"]:
        drafts = rows - len(call["drafts"])
        request.draft_probs = _view(call["draft_probs"], torch.float32, drafts, vocabulary)
    return request


class Benchmark:
    def __init__(self, folder: Path, real_logits: Path | None) -> None:
        self._library = ctypes.CDLL(str(folder / LIBRARY))
        self._call("Open", str(real_logits or ""))

    def _call(self, name: str, *arguments: str | int) -> Any:
        function = self._library[f"LogitdBench{name}"]
        function.restype = ctypes.c_char_p
        reply = json.loads(
            function(*(a.encode() if isinstance(a, str) else ctypes.c_int64(a) for a in arguments))
        )
        if isinstance(reply, str):
            raise SystemExit(reply)
        return reply

    def load(self, sweep: Sweep) -> None:
        self._call("Load", sweep.kind, sweep.dtype, sweep.vocabulary, max(sweep.rows))

    def measure(self, mode: str, rows: int) -> Cell | None:
        """Times and checks logitd, and times the floor. None if the mode does not apply."""
        torch.cuda.synchronize()
        self._last = self._call("Measure", mode, rows)
        return self._last and self._last["cell"]

    def requests(self) -> list[Request]:
        """The last cell's calls, on a copy of their logits."""
        cell, calls = self._last["cell"], self._last["calls"]
        shape = (len(calls), cell["rows"], cell["vocabulary"])
        self._copy = _view(calls[0]["logits"], DTYPES[cell["dtype"]], *shape).clone()
        return [_request(call, logits) for call, logits in zip(calls, self._copy, strict=True)]

    def time(self, graph: torch.cuda.CUDAGraph, calls: int, give_up_above: float) -> float:
        """Microseconds a call, for a graph that answers the first `calls` of requests()."""
        function = self._library.LogitdBenchTimeGraph
        function.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_double)
        function.restype = ctypes.c_double
        return function(graph.raw_cuda_graph_exec(), calls, self._copy.data_ptr(), give_up_above)
