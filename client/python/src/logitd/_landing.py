"""Makes a call's outputs ahead of its reply, of the kind and on the device of its logits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from logitd._driver import Gpu
from logitd._fields import Array
from logitd._memory import address_of, cuda_memory, is_tensor, loaded_torch, packed_strides
from logitd._operations import Outputs

_ALIGNMENT = 16


class Place(NamedTuple):
    """An output's part of the block that they all share."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    start: int  # In bytes.
    size: int  # In elements.


class Block(NamedTuple):
    memory: Array  # On the host, to be filled.
    address: int
    results: dict[str, Array]  # What the caller gets.
    deliver: Callable[[], Any]  # Puts the one into the other.


class Landing:
    def __init__(self, source: Array, outputs: Outputs, gpu: Gpu | None) -> None:
        """`gpu` is that of the buffer that holds `source`."""
        self.places = []
        self._bytes = 0
        for name, (shape, dtype, _) in outputs.items():
            place = Place(name, shape, np.dtype(dtype), self._bytes, math.prod(shape))
            self.places.append(place)
            self._bytes += -(-place.size * place.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        self._torch: Any = loaded_torch() if is_tensor(source) else None
        self._device = source.device if getattr(source, "is_cuda", False) else None
        self._gpu = gpu
        self._views = [
            (
                name,
                getattr(self._torch, dtype.name),
                shape,
                packed_strides(shape),
                start // dtype.itemsize,
            )
            for name, shape, dtype, start, _ in (self.places if self._device else ())
        ]

    def arrays(self, memory: Array) -> dict[str, Array]:
        return {
            name: np.ndarray(shape, dtype, memory, start)
            for name, shape, dtype, start, _ in self.places
        }

    def new_block(self) -> Block:
        torch = self._torch
        if self._device is None or self._gpu is None:
            memory = np.empty(self._bytes, np.uint8)
            results = self.arrays(memory)
            if torch is not None:
                results = {name: torch.from_numpy(array) for name, array in results.items()}
            return Block(memory, address_of(memory), results, tuple)
        pinned = torch.empty(self._bytes, dtype=torch.uint8, pin_memory=True)
        block = torch.empty(self._bytes, dtype=torch.uint8, device=self._device)
        typed, results = {}, {}
        for name, dtype, shape, strides, first in self._views:
            if dtype not in typed:
                typed[dtype] = block.view(dtype)
            results[name] = typed[dtype].as_strided(shape, strides, first)
        deliver = self._gpu.uploader(
            block, pinned, cuda_memory(self._device.index).current_stream()
        )
        return Block(pinned.numpy(), pinned.data_ptr(), results, deliver)
