"""Calls on multicast tensors, each of which stands for all ranks' copies. Regions are written as for T.copy."""

from __future__ import annotations

import enum
from typing import Any

from .. import _core
from .._core import Combiner
from ._tracer import builder, error
from ._values import node, operand

__all__ = [
    "MultimemReduceOp",
    "multimem_ld_reduce",
    "multimem_red",
    "multimem_signal",
    "multimem_signal_add",
    "multimem_st",
    "multimem_tma_store",
]


class MultimemReduceOp(enum.Enum):
    """How a multimem call combines values. NONE is for T.multimem_tma_store, which then only stores."""

    ADD = 0
    MIN = 1
    MAX = 2
    NONE = -1


_COMBINERS = {
    MultimemReduceOp.ADD: Combiner.SUM,
    MultimemReduceOp.MIN: Combiner.MIN,
    MultimemReduceOp.MAX: Combiner.MAX,
}


def _combiner(reduce_op: Any) -> Combiner:
    if not isinstance(reduce_op, MultimemReduceOp) or reduce_op not in _COMBINERS:
        raise error(f"reduce_op must be ADD, MIN or MAX of T.MultimemReduceOp, not {reduce_op!r}")
    return _COMBINERS[reduce_op]


def multimem_ld_reduce(src: Any, dst: Any, reduce_op: MultimemReduceOp = MultimemReduceOp.ADD) -> None:
    """Sets the fragment `dst` to the reduction of all copies of `src`. 16-bit floats add in float32."""
    _core.multimem_load_reduce(builder(), operand(src), operand(dst), _combiner(reduce_op))


def multimem_st(src: Any, dst: Any) -> None:
    """Stores the fragment `src` to every copy of `dst`."""
    _core.multimem_store(builder(), operand(src), operand(dst), None)


def multimem_red(src: Any, dst: Any, reduce_op: MultimemReduceOp = MultimemReduceOp.ADD) -> None:
    """Combines the fragment `src` into every copy of `dst`, atomically for each element."""
    _core.multimem_store(builder(), operand(src), operand(dst), _combiner(reduce_op))


def multimem_tma_store(src: Any, dst: Any, reduce_op: MultimemReduceOp | None = None) -> None:
    """Stores the shared tile `src` to every copy of `dst`, or combines it into them. T.tma_store_wait completes it."""
    only_stores = reduce_op is None or reduce_op is MultimemReduceOp.NONE
    _core.multimem_bulk_store(builder(), operand(src), operand(dst), None if only_stores else _combiner(reduce_op))


def multimem_signal(addr: Any, value: Any) -> None:
    """Each thread stores `value` to every copy of the element `addr`, and releases at system scope."""
    _core.multimem_signal(builder(), operand(addr), node(value), False)


def multimem_signal_add(addr: Any, value: Any) -> None:
    """Each thread adds `value` to every copy of the element `addr`, and releases at system scope."""
    _core.multimem_signal(builder(), operand(addr), node(value), True)
