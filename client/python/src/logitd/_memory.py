"""Where a call's arrays live: in NumPy arrays on the host, or in torch tensors on one GPU.

torch is never imported here. A caller who holds a tensor has imported it already.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from logitd._fields import Array, Matrix
from logitd.errors import InvalidArgumentError


def loaded_torch() -> Any:
    return sys.modules.get("torch")


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def address_of(array: Array) -> int:
    address: int = array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()
    return address


@functools.cache
def dtype_name(dtype: Any) -> str:
    """The name that NumPy and torch share, such as "bfloat16"."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def to_numpy(array: Array) -> Array:
    """Shares memory where it can. bfloat16 becomes int16, since NumPy has no such type."""
    bfloat16 = dtype_name(array.dtype) == "bfloat16"
    if isinstance(array, np.ndarray):
        return np.asarray(array.view(np.int16) if bfloat16 else array)
    return (array.detach().view(loaded_torch().int16) if bfloat16 else array).numpy(force=True)


def packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Memory(Protocol):
    def view(self, array: Array) -> Array | None:
        """The caller's array without a copy, or None if it is somewhere else."""

    def strides(self, array: Array) -> tuple[int, ...]:
        """Of one of this memory's vectors or matrices, in elements."""

    def copy(self, array: Array, dtype: str) -> Array:
        """Any array's values, here, contiguous and in that dtype."""

    def allocator(self, shape: tuple[int, ...], dtype: str) -> Callable[[], Array]:
        """A function that returns a new, unwritten array each time."""


class HostMemory:
    def view(self, array: Array) -> Array | None:
        if isinstance(array, np.ndarray):
            usable = array.flags.aligned and array.dtype.isnative
        else:
            usable = array.is_cpu
        return to_numpy(array) if usable else None

    def strides(self, array: Array) -> tuple[int, ...]:
        size, strides = array.itemsize, array.strides
        last = strides[-1] // size
        return (last,) if len(strides) == 1 else (strides[0] // size, last)

    def copy(self, array: Array, dtype: str) -> Array:
        if is_tensor(array):
            return to_numpy(_copy_tensor(array, "cpu", dtype))
        with np.errstate(over="ignore"):  # A float64 beyond float32 rounds to infinity.
            same = dtype == "bfloat16"
            return to_numpy(np.array(array, array.dtype if same else dtype, order="C"))

    def allocator(self, shape: tuple[int, ...], dtype: str) -> Callable[[], Array]:
        return functools.partial(np.empty, shape, np.dtype(dtype.replace("bfloat16", "int16")))


def _copy_tensor(tensor: Array, device: Any, dtype: str) -> Array:
    torch = loaded_torch()
    layout = torch.contiguous_format
    return tensor.detach().to(device, getattr(torch, dtype), copy=True, memory_format=layout)


class CudaMemory:
    def __init__(self, index: int) -> None:
        self._torch = loaded_torch()
        self._device = self._torch.device("cuda", index)
        self.index = index
        self.strides = self._torch.Tensor.stride
        # What Triton and Inductor call: torch.cuda.current_stream() takes microseconds.
        self.current_stream = functools.partial(self._torch._C._cuda_getCurrentRawStream, index)
        self.scratch = functools.partial(
            self._torch.empty, dtype=self._torch.uint8, device=self._device
        )

    def view(self, array: Array) -> Array | None:
        here = not isinstance(array, np.ndarray) and array.get_device() == self.index
        return array if here and array.is_cuda else None

    def copy(self, array: Array, dtype: str) -> Array:
        if self.view(array) is None:
            # A graph would read the host's copy again on each replay, long after it is freed.
            self.refuse_capture("every array on the logits' GPU, or in Params used once before")
        if isinstance(array, np.ndarray):
            array = self._torch.from_numpy(HOST.copy(array, dtype))
            array = array.view(getattr(self._torch, dtype))
        return _copy_tensor(array, self._device, dtype)

    def allocator(self, shape: tuple[int, ...], dtype: str) -> Callable[[], Array]:
        torch, index = self._torch, self.index
        torch_dtype = getattr(torch, dtype)
        strides = packed_strides(shape)
        # Inductor's allocator takes half the time of torch.empty, but knows only the current GPU.
        on_current, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice

        def allocate() -> Array:
            if current() == index:
                return on_current(shape, strides, torch_dtype)
            return torch.empty(shape, dtype=torch_dtype, device=self._device)

        return allocate

    def refuse_capture(self, need: str) -> None:
        if self._torch.cuda.is_current_stream_capturing():
            raise InvalidArgumentError(f"capturing a CUDA graph needs {need}")


HOST = HostMemory()
cuda_memory = functools.cache(CudaMemory)


def as_matrix(memory: Memory, array: Array, dtype: str) -> Matrix | None:
    """Describes a vector or matrix of `memory`, or gives None if kernels cannot read its layout."""
    shape, strides = array.shape, memory.strides(array)
    columns = shape[-1]
    rows = shape[0] if len(shape) == 2 else 1
    row_stride = strides[0] if rows > 1 and columns else columns
    if (strides[-1] != 1 and columns > 1 and rows) or (row_stride < columns and row_stride != 0):
        return None
    return Matrix(array, dtype, rows, columns, row_stride)
