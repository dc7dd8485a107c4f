"""TileScale's `pynvshmem`, on tileweave's own heap. It needs no NVSHMEM, and so reaches the ranks of one node only."""

from __future__ import annotations

import os
import re
from typing import Any

import torch

from .. import _core
from .._ranks import SHMEM, context
from ..distributed import Allocator, World, copy, set_signal
from ..distributed._allocator import DEFAULT_BYTES
from ..distributed._group import StoreGroup, resolve_timeout
from ..distributed._world import join_processes
from ..language._shmem import Amo, CmpType, Team

__all__ = [
    "Amo",
    "CmpType",
    "Team",
    "init_nvshmem_by_uniqueid",
    "nvshmem_barrier_all",
    "nvshmem_create_tensor",
    "nvshmem_create_tensor_list_intra_node",
    "nvshmem_free",
    "nvshmem_getmem",
    "nvshmem_int_p",
    "nvshmem_malloc",
    "nvshmem_my_pe",
    "nvshmem_n_pes",
    "nvshmem_ptr",
    "nvshmem_putmem",
    "nvshmem_team_my_pe",
    "nvshmem_team_n_pes",
    "nvshmemx_barrier_all_on_stream",
    "nvshmemx_getmem_on_stream",
    "nvshmemx_putmem_on_stream",
    "nvshmemx_putmem_signal_on_stream",
    "write32_on_stream",
    "write64_on_stream",
]


def _heap_bytes() -> int:
    text = os.environ.get("NVSHMEM_SYMMETRIC_SIZE") or str(DEFAULT_BYTES)
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([kmgt]?)b?", text.lower())
    if match is None:
        raise ValueError(f"NVSHMEM_SYMMETRIC_SIZE must be a size such as 512M or 2G, but is {text!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def init_nvshmem_by_uniqueid(group: Any) -> None:
    """Gives the SHMEM family its heap, of NVSHMEM_SYMMETRIC_SIZE bytes. All ranks must call this."""
    timeout = resolve_timeout(None)
    world = context.world or join_processes(StoreGroup.of(group, timeout), timeout)
    if context.heaps[SHMEM] is None:
        world._open_job_heap(_heap_bytes())


def _started() -> tuple[World, Allocator]:
    world, heap = context.world, context.heaps[SHMEM]
    if world is None or heap is None:
        raise RuntimeError("there is no SHMEM heap yet; call init_distributed or init_nvshmem_by_uniqueid first")
    return world, heap


def nvshmem_my_pe() -> int:
    return _started()[0].rank


def nvshmem_n_pes() -> int:
    return _started()[0].size


def _check_team(team: int) -> None:
    if team not in (Team.WORLD, Team.SHARED, Team.NODE):
        raise NotImplementedError(f"the team {Team(team).name} is not supported")


def nvshmem_team_my_pe(team: int) -> int:
    _check_team(team)
    return nvshmem_my_pe()


def nvshmem_team_n_pes(team: int) -> int:
    _check_team(team)
    return nvshmem_n_pes()


def nvshmem_barrier_all() -> None:
    _started()[0].barrier()


def nvshmemx_barrier_all_on_stream(stream: Any) -> None:
    """A barrier for which the host waits too."""
    nvshmem_barrier_all()


def nvshmem_create_tensor_list_intra_node(shape: Any, dtype: Any) -> list[Any]:
    """Each rank's copy of a new symmetric tensor. It stays until `nvshmem_free` is given its address."""
    world, heap = _started()
    if 0 in ([shape] if isinstance(shape, int) else shape):
        raise ValueError(f"a symmetric tensor cannot be empty, but its shape is {shape}")
    peers: list[Any] = heap.tensor(shape, dtype, return_peers=True)
    world.barrier()
    return peers


def nvshmem_create_tensor(shape: Any, dtype: Any) -> Any:
    return nvshmem_create_tensor_list_intra_node(shape, dtype)[nvshmem_my_pe()]


def nvshmem_malloc(size: int) -> int:
    return int(nvshmem_create_tensor(size, torch.uint8).data_ptr())


def nvshmem_free(ptr: int) -> None:
    _started()[1]._release(ptr)


def _on_peer(address: int, size: int, pe: int) -> int:
    world, heap = _started()
    if not 0 <= pe < world.size:
        raise ValueError(f"there is no rank {pe} among {world.size}")
    offset = address - heap._base(world.rank)
    if not (offset >= 0 and 0 <= size <= heap.size - offset):
        raise ValueError(f"{size} bytes at {address:#x} are not in the symmetric heap")
    return heap._base(pe) + offset


def nvshmem_ptr(ptr: int, pe: int) -> int:
    return _on_peer(ptr, 0, pe)


def _bytes(address: int, size: int) -> Any:
    world, heap = _started()
    return torch.from_dlpack(_core.bytes_at(address, size, world._engine.gpu, heap))


def _copy(dest: int, source: int, size: int, stream: Any) -> None:
    gpu = _started()[0]._engine.gpu
    if gpu is not None:
        _core.copy_on_gpu(gpu, dest, source, size, getattr(stream, "cuda_stream", stream))
    elif size > 0:
        copy(_bytes(source, size), _bytes(dest, size))


def nvshmemx_putmem_on_stream(dest: int, source: int, nelems: int, pe: int, stream: Any) -> None:
    _copy(_on_peer(dest, nelems, pe), source, nelems, stream)


def nvshmemx_getmem_on_stream(dest: int, source: int, nelems: int, pe: int, stream: Any) -> None:
    _copy(dest, _on_peer(source, nelems, pe), nelems, stream)


def _current_stream() -> Any:
    return 0 if _started()[0]._engine.gpu is None else torch.cuda.current_stream()


def nvshmem_putmem(dest: int, source: int, nelems: int, pe: int) -> None:
    nvshmemx_putmem_on_stream(dest, source, nelems, pe, _current_stream())
    _started()[0].synchronize()


def nvshmem_getmem(dest: int, source: int, nelems: int, pe: int) -> None:
    nvshmemx_getmem_on_stream(dest, source, nelems, pe, _current_stream())
    _started()[0].synchronize()


def nvshmem_int_p(ptr: int, value: int, pe: int) -> None:
    set_signal(_bytes(_on_peer(ptr, 4, pe), 4).view(torch.int32), value)


def nvshmemx_putmem_signal_on_stream(
    dest: int, source: int, nelems: int, sig_addr: int, signal: int, sig_op: int, pe: int, stream: Any
) -> None:
    if sig_op != Amo.SIGNAL_SET:
        raise NotImplementedError("a stream can only set a flag; a kernel can add to one, with T.signal_op")
    flag = _bytes(_on_peer(sig_addr, 8, pe), 8).view(torch.int64)
    nvshmemx_putmem_on_stream(dest, source, nelems, pe, stream)
    set_signal(flag, signal, stream)


def _write(tensor: Any, value: int, stream: Any, bits: int) -> None:
    if tensor.numel() != 1 or tensor.dtype.itemsize * 8 != bits:
        raise ValueError(f"expected one integer of {bits} bits, but got {tensor.dtype} {tuple(tensor.shape)}")
    set_signal(tensor, value, stream)


def write32_on_stream(tensor: Any, value: int, stream: Any = None) -> None:
    _write(tensor, value, stream, 32)


def write64_on_stream(tensor: Any, value: int, stream: Any = None) -> None:
    _write(tensor, value, stream, 64)
