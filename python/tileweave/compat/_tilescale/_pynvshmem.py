"""TileScale's `pynvshmem`, on the world's SHMEM heap. Pointers and streams are integers, and sizes count bytes."""

from __future__ import annotations

import datetime
import os
import socket
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ... import _core
from ..._base._ranks import SHMEM, context, shmem_heap
from ...distributed import Allocator, World, copy, set_signal
from ...distributed._group import resolve_timeout
from ...distributed._job_heap import resolve_nvshmem
from ...distributed._rendezvous import join_processes
from ...distributed._session import symmetric_size
from ...distributed._store_group import StoreGroup
from ...distributed._world import current_world
from ...language._shmem import TEAMS, Amo, CmpType, Team
from . import _shmem_kernels

_SCALARS = {
    **dict.fromkeys(("char", "schar", "int8"), torch.int8),
    **dict.fromkeys(("short", "int16"), torch.int16),
    **dict.fromkeys(("int", "int32"), torch.int32),
    **dict.fromkeys(("long", "longlong", "ptrdiff", "int64"), torch.int64),
    **dict.fromkeys(("uchar", "uint8"), torch.uint8),
    **dict.fromkeys(("ushort", "uint16"), torch.uint16),
    **dict.fromkeys(("uint", "uint32"), torch.uint32),
    **dict.fromkeys(("ulong", "ulonglong", "size", "uint64"), torch.uint64),
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}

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
    "nvshmem_malloc",
    "nvshmem_my_pe",
    "nvshmem_n_pes",
    "nvshmem_ptr",
    "nvshmem_putmem",
    "nvshmem_team_my_pe",
    "nvshmem_team_n_pes",
    "nvshmemx_barrier_all_on_stream",
    "nvshmemx_cumodule_finalize",
    "nvshmemx_cumodule_init",
    "nvshmemx_get_uniqueid",
    "nvshmemx_getmem_on_stream",
    "nvshmemx_init_attr_with_uniqueid",
    "nvshmemx_mc_ptr",
    "nvshmemx_putmem_on_stream",
    "nvshmemx_putmem_signal_on_stream",
    "write32_on_stream",
    "write64_on_stream",
]

_ID_BYTES = 128
_ID_MARK = "tileweave-1"
_own_stores: dict[bytes, Any] = {}  # By their ids.


def _open_heap(world: World) -> None:
    if context.heaps[SHMEM] is None and not world._job_heap_error:
        world._open_job_heap(symmetric_size(), resolve_nvshmem(None))
    _started()


def init_nvshmem_by_uniqueid(group: Any) -> None:
    """Gives the SHMEM family its heap, of NVSHMEM_SYMMETRIC_SIZE bytes. All ranks must call this."""
    timeout = resolve_timeout(None)
    _open_heap(current_world() or join_processes(StoreGroup.of(group, timeout), timeout))


def nvshmemx_get_uniqueid() -> bytes:
    """What rank 0 sends to the others, by any means. If they are not connected yet, it holds the rendezvous address."""
    if current_world() is not None or dist.is_initialized():
        return _ID_MARK.encode().ljust(_ID_BYTES)
    host = os.environ.get("MASTER_ADDR") or socket.gethostname()
    store = dist.TCPStore(host, 0, is_master=True, wait_for_workers=False)
    unique_id = f"{_ID_MARK} {host} {store.port}".encode().ljust(_ID_BYTES)
    _own_stores[unique_id] = store
    return unique_id


def nvshmemx_init_attr_with_uniqueid(rank: int, nranks: int, unique_id: Any) -> None:
    """`init_nvshmem_by_uniqueid`, for ranks that all have one id from `nvshmemx_get_uniqueid`."""
    mark, *address = bytes(unique_id).decode(errors="replace").split() or [""]
    if mark != _ID_MARK:
        raise ValueError("this is no id from nvshmemx_get_uniqueid")
    if not 0 <= rank < nranks:
        raise ValueError(f"there is no rank {rank} among {nranks}")
    world, timeout = current_world(), resolve_timeout(None)
    if world is None and address:
        patience = datetime.timedelta(seconds=timeout)
        store = _own_stores.get(bytes(unique_id)) or dist.TCPStore(address[0], int(address[1]), timeout=patience)
        world = join_processes(StoreGroup(store, rank, list(range(nranks)), timeout), timeout)
    world = world or join_processes(StoreGroup.of(None, timeout), timeout)
    if (world.rank, world.size) != (rank, nranks):
        raise ValueError(f"this is rank {world.rank} of {world.size}, not rank {rank} of {nranks}")
    _open_heap(world)


def _started() -> tuple[World, Allocator]:
    world, heap = current_world(), shmem_heap()
    if world is None or not isinstance(heap, Allocator):
        raise RuntimeError("there is no SHMEM heap yet; call init_distributed or init_nvshmem_by_uniqueid first")
    return world, heap


def _library() -> _core.Nvshmem:
    session = _started()[1]._session
    if session is None:
        raise RuntimeError("NVSHMEM is not running, as this world does without it; set TILEWEAVE_FORCE_NVSHMEM=1")
    return session.library


def nvshmemx_cumodule_init(module: Any) -> None:
    """For a CUmodule of the caller's own that is linked with NVSHMEM. tileweave's kernels need no such call."""
    _library().introduce(int(module))


def nvshmemx_cumodule_finalize(module: Any) -> None:
    _library().forget(int(module))


def nvshmemx_mc_ptr(team: int, ptr: int) -> int:
    """0, as NVSHMEM answers for a team without a multicast address. Multicast tensors come from `get_allocator`."""
    _offset(ptr, 0, 0)
    return 0


def nvshmem_my_pe() -> int:
    return _started()[0].rank


def nvshmem_n_pes() -> int:
    return _started()[0].size


def _place_in(team: int) -> tuple[int, int]:
    """This rank's number in the team, and the team's size."""
    world = _started()[0]
    if Team(team) is Team.INVALID:
        return -1, -1
    return {
        _core.Team.JOB: (world.rank, world.size),
        _core.Team.NODE: (world.local_rank, world.local_size),
        _core.Team.COUNTERPARTS: (world.node, world.nodes),
        _core.Team.SELF: (0, 1),
    }[TEAMS[Team(team)]]


def nvshmem_team_my_pe(team: int) -> int:
    return _place_in(team)[0]


def nvshmem_team_n_pes(team: int) -> int:
    return _place_in(team)[1]


def nvshmem_barrier_all() -> None:
    _started()[0].barrier()


def nvshmemx_barrier_all_on_stream(stream: Any) -> None:
    """A barrier for which the host waits too."""
    nvshmem_barrier_all()


def _create(shape: Any, dtype: Any, return_peers: bool) -> Any:
    world, heap = _started()
    if 0 in ([shape] if isinstance(shape, int) else shape):
        raise ValueError(f"a symmetric tensor cannot be empty, but its shape is {shape}")
    created = heap.tensor(shape, dtype, return_peers)
    world.barrier()
    return created


def nvshmem_create_tensor(shape: Any, dtype: Any) -> Any:
    """A new symmetric tensor. It stays until `nvshmem_free` is given its address."""
    return _create(shape, dtype, False)


def nvshmem_create_tensor_list_intra_node(shape: Any, dtype: Any) -> Any:
    """The same, as the copy of each rank of this node."""
    return _create(shape, dtype, True)


def nvshmem_malloc(size: int) -> int:
    return int(nvshmem_create_tensor(size, torch.uint8).data_ptr())


def nvshmem_free(ptr: int) -> None:
    _started()[1]._release(ptr)


def _offset(address: int, size: int, pe: int) -> int:
    world, heap = _started()
    if not 0 <= pe < world.size:
        raise ValueError(f"there is no rank {pe} among {world.size}")
    offset = address - heap._base(world.rank)
    if not (offset >= 0 and 0 <= size <= heap.size - offset):
        raise ValueError(f"{size} bytes at {address:#x} are not in the symmetric heap")
    return offset


def nvshmem_ptr(ptr: int, pe: int) -> int:
    """The address here of that rank's copy, or 0 if it is not mapped."""
    heap, offset = _started()[1], _offset(ptr, 0, pe)
    return heap._base(pe) + offset if heap._maps(pe) else 0


def _remote(address: int, size: int, pe: int, needs_kernel: bool = False) -> tuple[Any, bool]:
    """The bytes on `pe` and True, if a stream may use them by itself. Otherwise this rank's own, for a kernel."""
    (world, heap), offset = _started(), _offset(address, size, pe)
    is_direct = not (needs_kernel or heap._heap.needs_shmem_library) and heap._maps(pe)
    return heap._bytes(pe if is_direct else world.rank, offset, size), is_direct


def _local(address: int, size: int) -> Any:
    world, heap = _started()
    _core.check_address(world._engine.gpu, address, size)
    return torch.from_dlpack(_core.bytes_at(address, size, world._engine.gpu, heap))


def _transfer(puts: bool, remote_address: int, local_address: int, size: int, pe: int, stream: Any) -> None:
    if size == 0:
        return
    (remote, is_direct), local = _remote(remote_address, size, pe), _local(local_address, size)
    dest, source = (remote, local) if puts else (local, remote)
    gpu = _started()[0]._engine.gpu
    if not is_direct:
        _shmem_kernels.transfer(puts)(dest, source, pe, stream=stream)
    elif gpu is None:
        copy(source, dest)
    else:
        stream = torch.cuda.current_stream() if stream is None else stream
        _core.copy_on_gpu(gpu, dest.data_ptr(), source.data_ptr(), size, getattr(stream, "cuda_stream", stream))


def _update(address: int, size: int, value: int, operation: Amo, pe: int, stream: Any) -> None:
    """`value` is the bits of a word of 4 or 8 bytes."""
    if address % size != 0:
        raise ValueError(f"{address:#x} is not aligned to {size} bytes")
    remote, is_direct = _remote(address, size, pe, operation is Amo.SIGNAL_ADD)
    dtype, half = f"int{size * 8}", 1 << size * 8 - 1
    word, signed = remote.view(getattr(torch, dtype)), (value + half) % (2 * half) - half
    if is_direct:
        set_signal(word, signed, stream)
    else:
        _shmem_kernels.update(dtype, int(operation))(word, signed, pe, stream=stream)


def nvshmemx_putmem_on_stream(dest: int, source: int, nelems: int, pe: int, stream: Any) -> None:
    _transfer(True, dest, source, nelems, pe, stream)


def nvshmemx_getmem_on_stream(dest: int, source: int, nelems: int, pe: int, stream: Any) -> None:
    _transfer(False, source, dest, nelems, pe, stream)


def nvshmem_putmem(dest: int, source: int, nelems: int, pe: int) -> None:
    nvshmemx_putmem_on_stream(dest, source, nelems, pe, None)
    _started()[0].synchronize()


def nvshmem_getmem(dest: int, source: int, nelems: int, pe: int) -> None:
    nvshmemx_getmem_on_stream(dest, source, nelems, pe, None)
    _started()[0].synchronize()


def nvshmemx_putmem_signal_on_stream(
    dest: int, source: int, nelems: int, sig_addr: int, signal: int, sig_op: int, pe: int, stream: Any
) -> None:
    operation = Amo(sig_op)
    _offset(sig_addr, 8, pe)  # Nothing moves if the flag is wrong.
    nvshmemx_putmem_on_stream(dest, source, nelems, pe, stream)
    _update(sig_addr, 8, signal, operation, pe, stream)


def _scalar_put(name: str, dtype: Any) -> Callable[[int, Any, int], None]:
    def put(ptr: int, value: Any, pe: int) -> None:
        """Stores one value on `pe`."""
        if not dtype.is_floating_point and not torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max:
            raise ValueError(f"{value} does not fit {dtype}")
        data = torch.tensor([value], dtype=dtype, device="cpu").view(torch.uint8)
        if dtype.itemsize >= 4:
            _update(ptr, dtype.itemsize, int.from_bytes(bytes(data.tolist()), "little"), Amo.SIGNAL_SET, pe, None)
        else:
            staged = data.to(_started()[0].device)
            nvshmem_putmem(ptr, staged.data_ptr(), dtype.itemsize, pe)

    put.__name__ = put.__qualname__ = f"nvshmem_{name}_p"
    return put


for _put in map(_scalar_put, _SCALARS, _SCALARS.values()):
    globals()[_put.__name__] = _put
    __all__ += [_put.__name__]


def _write(tensor: Any, value: int, stream: Any, bits: int) -> None:
    if tensor.numel() != 1 or tensor.dtype.itemsize * 8 != bits:
        raise ValueError(f"expected one integer of {bits} bits, but got {tensor.dtype} {tuple(tensor.shape)}")
    set_signal(tensor, value, stream)


def write32_on_stream(tensor: Any, value: int, stream: Any = None) -> None:
    _write(tensor, value, stream, 32)


def write64_on_stream(tensor: Any, value: int, stream: Any = None) -> None:
    _write(tensor, value, stream, 64)
