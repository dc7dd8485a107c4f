"""The rank on whose behalf the calling thread works."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._arrays import elements_spanned

if TYPE_CHECKING:
    from ._kernel import Kernel
    from .distributed import Allocator, World

PEER, SHMEM = 0, 1


class _Context(threading.local):
    def __init__(self) -> None:
        self.world: World | None = None
        self.heaps: list[Allocator | None] = [None, None]


context = _Context()


def use_heap(family: int, allocator: Allocator | None) -> None:
    context.heaps[family] = allocator
    _core.set_rank_heap(family, None if allocator is None else allocator._heap)


def shmem_heap() -> Allocator | None:
    """Raises if the world has one only in name, for want of NVSHMEM."""
    world = context.world
    return world.shmem_allocator if world is not None and world._job_heap_lack else context.heaps[SHMEM]


@contextlib.contextmanager
def _bound_to(allocator: Allocator) -> Iterator[None]:
    """Has the peer family of the kernels that are launched meanwhile use this heap."""
    outer = context.heaps[PEER]
    visiting = context.world is None and allocator._engine.gpu is None
    if visiting:
        allocator._engine.activate()
    use_heap(PEER, allocator)
    try:
        yield
    finally:
        use_heap(PEER, outer)
        if visiting:
            allocator._engine.deactivate()


def bind(kernel: Kernel, allocator: Allocator) -> None:
    if not hasattr(allocator, "_heap"):
        raise TypeError(f"initialize takes an allocator from get_allocator, not {type(allocator).__name__}")
    if context.world is None:
        kernel._allocator = allocator
    else:
        context.world._bindings[kernel] = allocator
    kernel._is_initialized = True


def call_bound(kernel: Kernel, args: Sequence[Any], stream: Any) -> Any:
    allocator = kernel._allocator if context.world is None else context.world._bindings.get(kernel)
    with contextlib.nullcontext() if allocator is None else _bound_to(allocator):
        return kernel._caller.quickest(*args) if stream is None else kernel._caller.call(*args, stream=stream)


def symmetric_input(heaps: int, values: Any) -> Any:
    """A made-up input that other ranks reach, moved to the heap if there is one."""
    moved = symmetric_result(heaps, values.shape, values.stride(), values.dtype)
    if moved is None or context.world is None:
        return values
    moved.copy_(values)
    context.world.barrier()
    return moved


def symmetric_result(heaps: int, shape: Sequence[int], strides: Sequence[int], dtype: Any) -> Any:
    """An output that other ranks reach. If there is no heap, the launcher says so."""
    allocator = context.heaps[PEER if heaps & 1 << PEER else SHMEM]
    if allocator is None:
        return None
    return allocator.tensor(elements_spanned(shape, strides), dtype).as_strided(tuple(shape), tuple(strides))
