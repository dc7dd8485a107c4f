"""One set of operations for each level of the hardware, from a thread to all ranks."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from .. import _core
from .._core import Combiner, Level, MemoryLevel
from ._dtypes import DType
from ._reductions import trace_combination
from ._tracer import builder, error
from ._values import Buffer, Expr, choice, node, nodes, size, static_int, whole_buffer

__all__ = ["FullCol", "FullRow", "Replica", "Scale", "allgather", "alloc", "allreduce", "barrier"]

_LEVELS = {level.name.lower(): level for level in Level}
_MEMORY_LEVELS = {level.name.lower(): level for level in MemoryLevel}
_COMBINERS = {"sum": Combiner.SUM, "max": Combiner.MAX, "min": Combiner.MIN}


class Scale:
    """`with T.Scale(level) as (unit, count):` runs its body once in each unit of a group, all at the same time.

    The levels are "device", "cta_cluster", "block", "warpgroup", "warp" and "thread", and nest in that order.
    """

    def __init__(self, level: str) -> None:
        if level == "node":
            raise error('there is no scale of nodes: "device" spans all ranks, on however many')
        self._level = choice("the level of a scale", level, _LEVELS)

    def __enter__(self) -> tuple[Expr, Any]:
        self._depth = builder().depth()
        unit, count = _core.begin_scale(builder(), self._level)
        return Expr(unit), size(count)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            builder().end_to(self._depth)


class Distribution:
    """How T.view gives each unit its part of a buffer."""

    def __init__(self, name: str, axis: int | None) -> None:
        self._name, self.axis = name, axis

    def __repr__(self) -> str:
        return f"T.{self._name}"


FullRow = Distribution("FullRow", 0)
"""Cuts the first axis, so that each unit has whole rows."""
FullCol = Distribution("FullCol", -1)
"""Cuts the last axis, so that each unit has whole columns."""
Replica = Distribution("Replica", None)
"""Gives each unit all of the buffer."""


def refuse_scale_keyword(scale: Any) -> None:
    if scale is not None:
        raise error("there is no `scale` argument", "put this line inside `with T.Scale(...)`")


def part_of(src: Buffer, layout: Any) -> Buffer:
    buffer = whole_buffer(src, "what is viewed")
    if isinstance(layout, Distribution):
        return Buffer(
            _core.replica(builder(), buffer) if layout.axis is None else _core.cut(builder(), buffer, layout.axis)
        )
    if not inspect.isfunction(layout):
        raise error(f"`layout` is T.FullRow, T.FullCol, T.Replica or a function of the indices, not {layout!r}")
    indices = [builder().fresh(extent.dtype) for extent in buffer.shape]
    try:
        inspect.signature(layout).bind(*indices)
    except TypeError:
        raise error(f"`{buffer.name}` has {len(indices)} axes, so its layout takes that many indices") from None
    owner = layout(*map(Expr, indices))
    if not isinstance(owner, Expr):
        raise error(f"a layout function gives one index divided by a size, but this one gives {owner!r}")
    return Buffer(_core.cut_by(builder(), buffer, indices, node(owner)))


def alloc(shape: Any, dtype: Any, level: str, *, scale: None = None) -> Buffer:
    """An uninitialised buffer for each unit: "l0" in registers, "l1" in shared memory, "l2" in the symmetric heap."""
    refuse_scale_keyword(scale)
    memory = choice("level", level.lower() if isinstance(level, str) else level, _MEMORY_LEVELS)
    return Buffer(_core.allocate_at_level(builder(), nodes(shape), DType(dtype), memory))


def allreduce(*operands: Any, op: str | None = None, fn: Callable[[Any, Any], Any] | None = None) -> None:
    """Replaces every unit's operands by their "sum", "max" or "min" over the group. All get the same bits.

    Or else `fn(earlier, later)` combines two units' values, which are tuples if there are several operands. One with
    fewer axes is broadcast along the others' last axes. Floats are combined in at least float32, in the units' order.
    """
    if operands and isinstance(operands[-1], str) and op is None:
        *rest, op = operands
        operands = tuple(rest)
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    buffers = [whole_buffer(each, "an operand of T.allreduce") for each in operands]
    if fn is None or not buffers:
        _core.all_reduce(builder(), buffers, choice("op", "sum" if op is None else op, _COMBINERS))
        return
    if op is not None:
        raise error("T.allreduce takes `op` or `fn`, not both")
    types = [_core.combined_type(buffer.dtype) for buffer in buffers]
    _core.all_reduce_by(builder(), buffers, trace_combination(fn, types, is_tuple=len(buffers) > 1))


def allgather(part: Buffer, whole: Buffer, dim: int = 0) -> None:
    """Sets every unit's `whole` to the units' parts, joined along `dim` in their order."""
    own, joined = (whole_buffer(each, "an operand of T.allgather") for each in (part, whole))
    _core.all_gather(builder(), own, joined, static_int(dim, "dim"))


def barrier() -> None:
    """Waits for all units of the group, and shows each what the others have written."""
    _core.group_barrier(builder())
