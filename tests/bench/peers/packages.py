"""Imports the peers' sampling modules from a prepared folder, without the engines around them."""

import importlib
import importlib.abc
import importlib.machinery
import json
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

MODULES = {
    "flashinfer_sampling": "flashinfer.sampling",
    "flashinfer_top_k": "flashinfer.topk",
    "flashinfer_cake": "flashinfer.cake_sampling",
    "vllm_filter": "vllm.v1.sample.ops.topk_topp_triton",
    "vllm_greedy": "vllm.v1.worker.gpu.sample.greedy_argmax",
    "vllm_gumbel": "vllm.v1.worker.gpu.sample.gumbel",
    "vllm_logprob": "vllm.v1.worker.gpu.sample.logprob",
    "vllm_min_p": "vllm.v1.worker.gpu.sample.min_p",
    "vllm_penalties": "vllm.v1.worker.gpu.sample.penalties",
    "vllm_draft": "vllm.v1.worker.gpu.spec_decode.draft_logits",  # Gumbel's kernel refers to it.
    "xgrammar_mask": "xgrammar.kernels.apply_token_bitmask_inplace_triton",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a peer that cannot load fails only its own routes."""
    if name not in MODULES:
        raise AttributeError(name)
    module = globals()[name] = importlib.import_module(MODULES[name])
    return module


class _RestOfVllm(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for the parts of the engine that the kernels' files import and never run."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith("vllm."):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        import triton

        real = {
            "triton": triton,
            "tl": triton.language,
            "current_platform": SimpleNamespace(is_rocm=lambda: False),
            "VLLM_BATCH_INVARIANT": False,
            "LogprobsTensors": SimpleNamespace,
        }

        def attribute(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return real[name] if name in real else MagicMock()

        vars(module)["__getattr__"] = attribute


def use(folder: Path) -> None:
    sys.path.insert(0, str(folder / "python"))
    sys.meta_path.append(_RestOfVllm())
    os.environ["FLASHINFER_DISABLE_JIT"] = "1"
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["TRITON_STORE_BINARY_ONLY"] = "1"
    # Triton's cache names its files by absolute path, and the folder may have moved.
    for index in folder.glob("triton/*/__grp__*.json"):
        names = json.loads(index.read_text())["child_paths"]
        index.write_text(json.dumps({"child_paths": {n: str(index.parent / n) for n in names}}))
