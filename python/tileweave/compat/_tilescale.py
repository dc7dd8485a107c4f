"""TileScale's host API, which `tilelang.distributed` and its submodules stand for."""

from __future__ import annotations

import datetime
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .. import _core
from .._base._target import resolve_target
from ..distributed import Allocator, get_allocator, set_signal, tensor, wait_eq
from ..distributed._group import StoreGroup, resolve_timeout
from ..distributed._rendezvous import join_processes, start_process_group
from ..distributed._world import current_world
from . import _nccl_on_gloo
from ._shared_tensors import create_dist_tensor, create_tensor

__all__ = [
    "CUDA_CHECK",
    "BaseAllocator",
    "create_dist_tensor",
    "create_mapped_tensor",
    "create_tensor",
    "cuda_stream_max_priority",
    "dist_print",
    "do_bench",
    "dtype_map",
    "get_allocator",
    "has_fullmesh_nvlink",
    "init_dist",
    "init_distributed",
    "perf_fn",
    "set_signal",
    "supports_p2p_native_atomic",
    "tensor",
    "wait_eq",
]

_GROUP_TIMEOUT = datetime.timedelta(seconds=1800)
_L2_FLUSH_BYTES = 256 << 20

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


def _join(node: int | None = None) -> None:
    if dist.get_backend() == "gloo":
        _nccl_on_gloo.stand_in()
    if current_world() is None:
        timeout = resolve_timeout(None)
        join_processes(StoreGroup.of(None, timeout), timeout, node)


def init_dist(local_rank: int, num_local_ranks: int, master_port: int | None = None) -> tuple[int, int, Any]:
    """Starts a worker of `torch.multiprocessing.spawn`, and gives its rank, the number of ranks and their group.

    WORLD_SIZE and RANK count nodes here. It makes torch's defaults bfloat16 and the rank's GPU.
    """
    host, port = os.environ.get("MASTER_ADDR", "127.0.0.1"), master_port or int(os.environ.get("MASTER_PORT", 8361))
    nodes, node = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    if not 0 <= local_rank < num_local_ranks:
        raise ValueError(f"there is no local rank {local_rank} among {num_local_ranks}")
    rank, size = node * num_local_ranks + local_rank, nodes * num_local_ranks
    address = f"tcp://{host}:{port}"
    start_process_group(
        local_rank, num_local_ranks, init_method=address, world_size=size, rank=rank, timeout=_GROUP_TIMEOUT
    )
    torch.set_default_dtype(torch.bfloat16)
    if not resolve_target().simulated:
        torch.set_default_device("cuda")
    _join(node)
    return rank, size, dist.group.WORLD


def init_distributed(
    return_tp_group: bool = False, init_nvshmem: bool = True, return_lc_group: bool = False
) -> tuple[Any, ...]:
    """Starts a worker of torchrun. Gives the number of ranks, its rank, its local rank, and the groups asked for."""
    size, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    local_rank, local_ranks = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", size))
    start_process_group(local_rank, local_ranks, world_size=size, rank=rank, timeout=_GROUP_TIMEOUT)
    _join()
    if init_nvshmem:
        from ._pynvshmem import init_nvshmem_by_uniqueid

        init_nvshmem_by_uniqueid(dist.group.WORLD)
    if return_lc_group:
        return size, rank, local_rank, dist.group.WORLD, dist.new_subgroups(local_ranks)[0]
    return (size, rank, local_rank, dist.group.WORLD) if return_tp_group else (size, rank, local_rank)


def create_mapped_tensor(shape: Sequence[int], dtype: Any) -> tuple[Any, Any]:
    """Two views of one zeroed buffer: for the host, and for kernels."""
    if resolve_target().simulated:
        host = torch.zeros(shape, dtype=dtype, device="cpu")
        return host, host.view(host.shape)
    host = torch.zeros(shape, dtype=dtype, device="cpu", pin_memory=True)
    if host.numel() == 0:
        return host, host.cuda()
    mapped = torch.from_dlpack(_core.bytes_at(host.data_ptr(), host.nbytes, torch.cuda.current_device(), host))
    return host, mapped.view(dtype).view(host.shape)


def _time_calls(fn: Callable[[], Any], count: int, after: Callable[[], Any]) -> list[float]:
    if resolve_target().simulated:
        from .._runtime._profiling._timing import warn_times_are_simulated

        warn_times_are_simulated()
        times = []
        for _ in range(count):
            start = time.perf_counter()
            fn()
            times.append((time.perf_counter() - start) * 1e3)
            after()
        return times
    torch.empty(_L2_FLUSH_BYTES, dtype=torch.int8, device="cuda").zero_()
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
    for before, done in events:
        before.record()
        fn()
        done.record()
        after()
    events[-1][1].synchronize()
    return [before.elapsed_time(done) for before, done in events]


def perf_fn(fn: Callable[[], Any], warmup: int = 50, rep: int = 50, post_fn: Callable[[], Any] | None = None) -> float:
    """The mean time of `fn` on this rank in milliseconds, without the first sample. `post_fn` follows it, untimed."""
    if rep < 1:
        raise ValueError(f"rep must be positive, but is {rep}")
    after = post_fn or (lambda: None)
    for _ in range(warmup):
        fn()
        after()
    times = _time_calls(fn, rep, after)
    return sum(times[1:] or times) / len(times[1:] or times)


def do_bench(
    fn: Callable[[], Any],
    warmup: int = 50,
    rep: int = 50,
    post_fn: Callable[[], Any] | None = None,
    *,
    group: Any = None,
    aggregate: str = "max",
) -> float:
    """`perf_fn`, and then its "max", "min" or "mean" over the ranks of `group`, if one is given."""
    folds: dict[str, Callable[[list[float]], float]] = {"max": max, "min": min, "mean": lambda t: sum(t) / len(t)}
    if aggregate not in folds:
        raise ValueError(f'aggregate must be "max", "min" or "mean", but is {aggregate!r}')
    times = [perf_fn(fn, warmup, rep, post_fn)]
    if group is not None:
        times *= dist.get_world_size(group)
        dist.all_gather_object(times, times[0], group)
    return folds[aggregate](times)


def dist_print(
    *args: Any,
    allowed_ranks: Sequence[int] | str = (0,),
    prefix: bool = False,
    need_sync: bool = False,
    **keywords: Any,
) -> None:
    """Prints on the listed ranks, or on "all". With `need_sync` they take turns, and all must call it."""
    world = current_world()
    rank, size = (world.rank, world.size) if world else (int(os.environ.get("RANK", 0)), 1)
    takes_turns = need_sync and world is not None
    for turn in range(size) if takes_turns else [rank]:
        if turn == rank and (allowed_ranks == "all" or rank in list(allowed_ranks)):
            print(*([f"[rank {rank}]"] if prefix else []), *args, **{"flush": True, **keywords})
        if takes_turns and world is not None:
            world._group.gather("printing")


def CUDA_CHECK(err: Any) -> None:
    """Raises RuntimeError unless a status of cuda-python, or the first of a tuple, is success."""
    status = err[0] if isinstance(err, tuple) else err
    if int(status) == 0:
        return
    # The function that words a status is in the module of its type, wherever this version of cuda-python has that.
    module = sys.modules.get(type(status).__module__)
    describe = getattr(module, "cudaGetErrorString", None) or getattr(module, "cuGetErrorString", None)
    text = describe(status)[1] if describe else None
    name = getattr(status, "name", f"CUDA error {int(status)}")
    raise RuntimeError(f"{name}: {text.decode()}" if text else name)


def cuda_stream_max_priority() -> int:
    """The priority of the most urgent streams."""
    return 0 if resolve_target().simulated else int(min(torch.cuda.Stream.priority_range()))


def _gpu_pairs() -> list[tuple[int, int]]:
    return [] if resolve_target().simulated else list(itertools.permutations(range(torch.cuda.device_count()), 2))


def supports_p2p_native_atomic() -> bool:
    """Whether the GPUs have atomics on each other's memory. Ranks on one GPU do."""
    return all(_core.has_peer_atomics(*pair) for pair in _gpu_pairs())


def has_fullmesh_nvlink() -> bool:
    """Whether every pair of GPUs has NVLink, going by peer atomics, which PCIe does not carry."""
    return supports_p2p_native_atomic()
