"""Inputs and results that other ranks access, and that must therefore be in a symmetric heap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _core
from .._base._arrays import elements_spanned
from .._base._ranks import PEER, context
from ._signature import Parameter


def symmetric_input(entry: Parameter, values: Any) -> Any:
    """A generated input that other ranks access, moved to the heap if there is one."""
    moved = symmetric_result(entry, values.shape, values.stride(), values.dtype)
    if moved is None or context.world is None:
        return values
    moved.copy_(values)
    context.world.barrier()
    return moved


def symmetric_result(
    entry: Parameter, shape: Sequence[int], strides: Sequence[int], dtype: Any, beside: Sequence[int] = ()
) -> Any:
    """An output that other ranks access. None if there is no heap, which the launcher then reports.

    `beside` has the addresses of the call's inputs that other ranks access.
    """
    allocator = context.heaps[PEER if entry.heaps & 1 << PEER else _core.family_serving_shmem(entry.ranks, beside)]
    if allocator is None:
        return None
    return allocator.tensor(elements_spanned(shape, strides), dtype).as_strided(tuple(shape), tuple(strides))
