"""TileScale's ways to make tensors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ... import _core
from ..._base._device import torch_device
from ..._base._target import resolve_target
from ...distributed import Allocator, get_allocator

dtype_map = {
    **{name: getattr(torch, name) for name in ("bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2")},
    "s8": torch.int8,
    "s32": torch.int32,
}


class _Allocators(type):
    def __call__(cls, size: int, device: Any = None, is_distributed: bool = False, *args: Any, **keywords: Any) -> Any:
        if len(args) > 3:
            args, keywords["align"] = args[:3], args[3]
        return get_allocator(size, "cuda" if device is None else device, is_distributed, *args, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Allocator)


class BaseAllocator(metaclass=_Allocators):
    """`get_allocator`, for one rank unless it is told otherwise."""


def create_mapped_tensor(shape: Sequence[int] | int, dtype: Any) -> tuple[Any, Any]:
    """Two views of one zeroed buffer: for the host, and for kernels."""
    if resolve_target().simulated:
        host = torch.zeros(shape, dtype=dtype, device="cpu")
        return host, host.view(host.shape)
    host = torch.zeros(shape, dtype=dtype, device="cpu", pin_memory=True)
    if host.numel() == 0:
        return host, host.cuda()
    mapped = torch.from_dlpack(_core.bytes_at(host.data_ptr(), host.nbytes, torch.cuda.current_device(), host))
    return host, mapped.view(dtype).view(host.shape)


def tensor_from_ptr(
    ptr_val: int, shape: Sequence[int] | int, dtype_str: str = "float32", device: int = 0, take_ownership: bool = False
) -> Any:
    """A tensor over memory of that GPU, which must outlive it."""
    if take_ownership:
        raise NotImplementedError("a tensor cannot take over memory; free it with the call that matches its allocation")
    dtype = getattr(torch, dtype_str, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{dtype_str!r} is not the name of a torch dtype")
    extents = [shape] if isinstance(shape, int) else list(shape)
    count, gpu = math.prod(extents) * dtype.itemsize, None if resolve_target().simulated else device
    _core.check_address(gpu, ptr_val, count)
    return torch.from_dlpack(_core.bytes_at(ptr_val, count, gpu, dtype)).view(dtype).view(extents)


def is_fp8_dtype(dtype: Any) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize == 1)


@contextlib.contextmanager
def with_torch_deterministic(mode: bool, warn_only: bool = True) -> Iterator[None]:
    """`torch.use_deterministic_algorithms`, inside the `with` block."""
    outer = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(mode, warn_only=warn_only)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(outer[0], warn_only=outer[1])


def generate_data(configs: Sequence[Any]) -> Iterator[Iterator[Any]]:
    """Endless rounds of random tensors: one for each `(shape, dtype, (scale, bias))`, and None for None.

    The values are uniform within `scale` of `bias`. A shape, or an extent, may be a function that gives it.
    """
    while True:
        yield (config and _random_tensor(*config) for config in configs)


def _random_tensor(shape: Any, dtype: Any, spread: tuple[Any, Any], device: Any = None) -> Any:
    shape = shape() if callable(shape) else shape
    extents = [extent() if callable(extent) else extent for extent in ([shape] if isinstance(shape, int) else shape)]
    low, high = spread[1] - spread[0], spread[1] + spread[0]
    device = torch_device(resolve_target().simulated) if device is None else device
    if not dtype.is_floating_point:
        return torch.randint(low, high, extents, dtype=dtype, device=device)
    return torch.empty(extents, dtype=torch.float32, device=device).uniform_(low, high).to(dtype)
