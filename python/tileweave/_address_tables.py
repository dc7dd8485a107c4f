"""Lets a simulated kernel follow the addresses that it is given as numbers.

The simulator checks every access against the memory that it knows, which is at first only the arguments.
"""

from __future__ import annotations

import bisect
import contextlib
import gc
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core


def _numbers_in(torch: Any, inputs: Sequence[Any]) -> list[int]:
    numbers = [value for value in inputs if isinstance(value, int)]
    for value in inputs:
        if isinstance(value, torch.Tensor) and value.dtype in (torch.int64, torch.uint64) and value.is_cpu:
            numbers += value.flatten().tolist()
    return sorted(numbers)


def _storages_holding(torch: Any, addresses: Sequence[int]) -> dict[int, Any]:
    found = {}
    for tensor in gc.get_objects():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_cpu:
            continue
        with contextlib.suppress(RuntimeError):  # A sparse tensor, for one, has no storage.
            storage = tensor.untyped_storage()
            first = bisect.bisect_left(addresses, storage.data_ptr())
            if first < len(addresses) and addresses[first] < storage.data_ptr() + storage.nbytes():
                found[storage.data_ptr()] = storage
    return found


@contextlib.contextmanager
def exposed_by_address(torch: Any, inputs: Sequence[Any]) -> Iterator[None]:
    """Within the block, kernels may touch every torch tensor that an integer or a table among `inputs` points into."""
    addresses = _numbers_in(torch, inputs)
    storages = _storages_holding(torch, addresses) if addresses else {}
    for base, storage in storages.items():
        _core.expose_to_simulator(base, storage.nbytes())
    try:
        yield
    finally:
        for base in storages:
            _core.withdraw_from_simulator(base)
