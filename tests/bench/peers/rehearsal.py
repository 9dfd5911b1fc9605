"""Runs the routes on tensors without data, so that Triton compiles their kernels with no GPU."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import packages
import plan
import torch
import triton
from request import DTYPES, Request
from routes import routes_for
from triton.backends.compiler import GPUTarget


def _pretend_gpu(architecture: int, multiprocessors: int) -> None:
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )
    launch = triton.JITFunction.run
    triton.JITFunction.run = lambda *args, **kwargs: launch(*args, **kwargs | {"warmup": True})
    properties = SimpleNamespace(multi_processor_count=multiprocessors, gcnArchName="")
    vars(torch.cuda)["get_device_properties"] = lambda _: properties
    setattr(torch.Tensor, "is_cuda", True)  # noqa: B010
    packages.vllm_filter.programs_per_sm_cuda = lambda *_: 1


def _requests(logits: torch.Tensor) -> Iterator[Request]:
    """Between them, these reach every Triton kernel."""
    rows, vocabulary = logits.shape
    masks = torch.empty(rows, -(-vocabulary // 32), dtype=torch.int32, device="meta")
    plain: dict[str, Any] = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "logprobs": -1}
    plain |= {"prompt": [], "output": [], "mask_index": 0}
    plain |= {f"{name}_penalty": 1 for name in ("repetition", "frequency", "presence")}
    edits = {"min_p": 0.5, "output": [0], "mask_index": -1}
    filters = {"top_k": 2, "top_p": 0.5}
    for changes in ({}, {"temperature": 0}, edits, edits | filters, filters | {"logprobs": 20}):
        call = {name: [value] * rows for name, value in (plain | changes).items()}
        request = Request(call | {"operation": "sample"}, logits, masks)
        yield request
        if request.logprobs >= 0:
            packages.vllm_logprob.compute_topk_scores(logits, 0, request.seeds)


def compile_kernels(architecture: int, multiprocessors: int) -> None:
    """For the default sweeps. Random sizes may still compile a few small kernels when they run."""
    _pretend_gpu(architecture, multiprocessors)
    for sweep in plan.default_sweeps(seed=0):
        if sweep.modes == plan.TOP_K_MODES:
            continue
        for rows in sweep.rows:
            shape = (2, rows, sweep.vocabulary)  # The second input may be misaligned.
            for logits in torch.empty(shape, dtype=DTYPES[sweep.dtype], device="meta"):
                for request in _requests(logits):
                    for name, route in routes_for([request]).items():
                        if name.startswith("vllm/"):
                            route(request)
