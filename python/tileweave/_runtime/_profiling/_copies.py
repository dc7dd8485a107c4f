"""Lets a kernel or a reference run on the caller's arguments without changing the caller's data."""

from __future__ import annotations

import bisect
import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ... import _core
from ._compare import as_tensor
from ._subject import Subject

# An integer that is not declared as an address may still be one, for extern code, if it lies between these.
_LOWEST_LIKELY_ADDRESS, _END_OF_ADDRESSES = 1 << 32, 1 << 57


class Protected(NamedTuple):
    arguments: list[Any]
    reached: list[Any]  # The tensors that addresses among them point into.


@contextlib.contextmanager
def protected(kernel: Subject, arguments: Sequence[Any], copies_all: bool = False) -> Iterator[Protected]:
    """Copies the arguments that `kernel` may write. What it may reach by address is restored afterwards instead."""
    entries = kernel._signature.inputs
    if len(arguments) != len(entries):
        yield Protected(list(arguments), [])  # The call reports the wrong count.
        return
    reached = _reached_by_address(kernel, arguments)
    wanted = [copies_all or entry.written or entry.kind == "pointer" for entry in entries]
    originals = [(memory := _storage_bytes(tensor), memory.clone()) for tensor in reached]
    try:
        yield Protected(_copied(arguments, wanted, reached, kernel._signature.simulated), reached)
    finally:
        for memory, original in originals:
            if not memory.equal(original):  # It may be mapped read-only.
                memory.copy_(original)


def _is_plain_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(type(value), torch.Tensor):
        return False
    has_own_memory = type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and torch._C._has_storage(value)
    return bool(has_own_memory and value.layout is torch.strided and not value.is_meta)


def _extent(tensor: Any) -> tuple[int, int]:
    """The first address of its storage, and the end."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _storage_bytes(tensor: Any) -> Any:
    """Writing through it leaves the tensor's version as it is."""
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _copied(arguments: Sequence[Any], wanted: list[bool], reached: list[Any], simulated: bool) -> list[Any]:
    """Whole storages are copied, so that tensors keep their strides and alignment, and overlap as they did."""
    tensors = [value for value, wants in zip(arguments, wanted, strict=True) if wants and _is_plain_tensor(value)]
    storages = {_extent(tensor): tensor.untyped_storage() for tensor in tensors}
    # The addresses must go on meaning an argument that they reach.
    clones = {extent: storages[extent].clone() for extent in storages.keys() - map(_extent, reached)}
    if not simulated:  # Only a host-mapped parameter takes such a tensor.
        clones |= {
            extent: clone.pin_memory()
            for extent, clone in clones.items()
            if clone.device.type == "cpu" and storages[extent].is_pinned()
        }

    def copy(value: Any, wants: bool) -> Any:
        if not _is_plain_tensor(value) or value.is_conj() or value.is_neg():
            return _copy_alone(value) if wants and hasattr(type(value), "__dlpack__") else value
        if _extent(value) not in clones:
            return value
        layout = value.storage_offset(), value.shape, value.stride()
        return value.detach().new_empty(0).set_(clones[_extent(value)], *layout)

    return list(map(copy, arguments, wanted))


def _copy_alone(array: Any) -> Any:
    return array.copy() if hasattr(array, "copy") else as_tensor(array).clone()


def _reached_by_address(kernel: Subject, arguments: Sequence[Any]) -> list[Any]:
    """One living tensor for each storage. Raises if there is an address that is in none."""
    follows = kernel._caller.follows_addresses
    lowest = 1 if follows else _LOWEST_LIKELY_ADDRESS
    declared: dict[int, str] = {}
    pending: list[int] = []
    for entry, value in zip(kernel._signature.inputs, arguments, strict=True):
        if entry.dtype in ("handle", "int64", "uint64"):
            is_declared = entry.dtype == "handle" and (entry.kind != "pointer" or isinstance(value, int))
            addresses = _addresses_in(value, 1 if is_declared else lowest)
            pending += addresses
            declared |= {each: entry.name for each in addresses if is_declared or (follows and _is_on_gpu(each))}
    others = _living_tensors() if pending else {}
    reached: dict[tuple[int, int], Any] = {}
    while pending:  # A table may point to tables.
        pending.sort()
        found = {extent: others.pop(extent) for extent in sorted(others) if _holds_any(extent, pending)}
        reached |= found
        pending = [address for tensor in found.values() for address in _addresses_in(tensor, lowest)]
    for address, name in declared.items():
        if not any(begin <= address <= end for begin, end in reached):
            raise RuntimeError(
                f"`{name}` holds the address {address:#x}, which is in no living torch tensor, so the data there "
                "cannot be protected; tune or profile on tensors instead"
            )
    return list(reached.values())


def _holds_any(extent: tuple[int, int], addresses: list[int]) -> bool:
    return bisect.bisect_left(addresses, extent[0]) < bisect.bisect_left(addresses, extent[1])


def _addresses_in(value: Any, lowest: int) -> list[int]:
    if isinstance(value, int):
        return [value] if lowest <= value < _END_OF_ADDRESSES else []
    if not str(getattr(value, "dtype", "")).endswith("int64"):
        return []
    words = as_tensor(value).view(sys.modules["torch"].int64)
    return list(words[(words >= lowest) & (words < _END_OF_ADDRESSES)].unique().tolist())


def _is_on_gpu(address: int) -> bool:
    torch = sys.modules.get("torch")
    if address < _LOWEST_LIKELY_ADDRESS or torch is None or not torch.cuda.is_initialized():
        return False
    try:
        _core.check_address(torch.cuda.current_device(), address, 1)
    except (RuntimeError, ValueError):
        return False
    return True


def _living_tensors() -> dict[tuple[int, int], Any]:
    """By the extent of each storage, the largest tensor in it."""
    tensors = sorted(filter(_is_plain_tensor, gc.get_objects()), key=lambda tensor: tensor.nbytes)
    return {_extent(tensor): tensor for tensor in tensors}
