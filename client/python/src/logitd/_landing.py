"""Makes a call's outputs ahead of its reply, of the kind and on the device of its logits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from logitd._fields import Array
from logitd._memory import is_tensor, loaded_torch
from logitd._operations import Outputs

Arrays = dict[str, Array]
# The NumPy arrays to fill, what the caller gets, and the step that puts the one into the other.
Landing = tuple[Arrays, Arrays, Callable[[], Any]]

_ALIGNMENT = 16


def landing_for(source: Array, outputs: Outputs) -> Callable[[], Landing]:
    layouts = [(name, output.shape, np.dtype(output.dtype)) for name, output in outputs.items()]
    if getattr(source, "is_cuda", False):
        return _GpuLanding(layouts, source.device)
    convert = loaded_torch().from_numpy if is_tensor(source) else None

    def on_host() -> Landing:
        arrays = {name: np.empty(shape, dtype) for name, shape, dtype in layouts}
        results = {name: convert(array) for name, array in arrays.items()} if convert else arrays
        return arrays, results, tuple

    return on_host


class _GpuLanding:
    """The outputs share a block, so that one transfer from pinned memory delivers them all."""

    def __init__(self, layouts: list[tuple[str, tuple[int, ...], Any]], device: Any) -> None:
        torch = loaded_torch()
        self._places = []
        size = 0
        for name, shape, dtype in layouts:
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            view = (shape, strides, size // dtype.itemsize)
            self._places.append((name, shape, dtype, size, getattr(torch, dtype.name), view))
            size += -(-math.prod(shape) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        self._dtypes = {place[4] for place in self._places}
        self._pinned = functools.partial(torch.empty, size, dtype=torch.uint8, pin_memory=True)
        self._block = functools.partial(torch.empty, size, dtype=torch.uint8, device=device)

    def __call__(self) -> Landing:
        pinned, block = self._pinned(), self._block()
        memory = pinned.numpy()
        typed = {dtype: block.view(dtype) for dtype in self._dtypes}
        arrays, results = {}, {}
        for name, shape, dtype, start, torch_dtype, view in self._places:
            arrays[name] = np.ndarray(shape, dtype, memory, start)
            results[name] = typed[torch_dtype].as_strided(*view)
        return arrays, results, functools.partial(block.copy_, pinned, non_blocking=True)
