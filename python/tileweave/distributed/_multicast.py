"""Multicast tensors, which the launcher knows by their addresses."""

from __future__ import annotations

import operator
from typing import Any

from .. import _core
from .._base._arrays import elements_spanned


class MulticastArea:
    """The part of a heap that multicast tensors are taken from, and as many other bytes whose addresses name them."""

    def __init__(self, size: int, align: int, gpu: int | None, heap: _core.HeapRegion, address: int) -> None:
        self.size, self.used = size, 0
        self._align, self._gpu = align, gpu
        names = _core.HeapRegion.make(gpu, size)
        self._base = names.base
        # A tensor keeps the heap too, so that no later heap can be taken for the one that it stands for.
        self._owner = _core.MulticastRegistration(names.base, size, address, False), names, heap

    def allocate(self, count: int) -> int:
        """The offset of the next `count` bytes."""
        offset = self.used
        if offset + max(count, 1) > self.size:
            raise MemoryError(
                f"the multicast memory cannot give {count} bytes: it has {self.size}, of which {offset} are in use; "
                "pass a larger mcast_size to get_allocator"
            )
        self.used += -(-max(count, 1) // self._align) * self._align
        return offset

    def bytes_at(self, offset: int, count: int) -> Any:
        import torch

        return torch.from_dlpack(_core.bytes_at(self._base + offset, count, self._gpu, self._owner))


def multicast_tensor_at(address: int, local: Any) -> Any:
    """The multicast tensor at an address that NVSwitch serves, such as `multicast_ptr` of torch's symmetric memory.

    `local` is this rank's copy. Only kernels compiled with the pass config `tw.multimem_instructions` can use it.
    """
    import torch

    if local.device.type != "cuda":
        raise ValueError(f"only a GPU has multicast addresses, but `local` is on {local.device}")
    if operator.index(address) <= 0:
        raise ValueError(f"{address} is no multicast address; torch gives 0 where the GPUs have no NVSwitch")
    count = elements_spanned(local.shape, local.stride()) * local.element_size()
    owner = _core.MulticastRegistration(address, count, local.data_ptr(), True), local
    named = torch.from_dlpack(_core.bytes_at(address, count, local.device.index, owner))
    return named.view(local.dtype).as_strided(local.shape, local.stride())
