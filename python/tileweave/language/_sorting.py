"""Ordering the elements along one axis of a tile."""

from __future__ import annotations

from typing import Any

from ._tracer import builder
from ._values import operand, static_int

__all__ = ["argmax", "argmin", "sort", "topk"]


def sort(src: Any, dst: Any = None, indices: Any = None, dim: int = -1, descending: bool = False) -> None:
    """Sorts along axis `dim`, stably; in place without `dst`. `indices` gets the place that each element came from."""
    _order(src, src if dst is None else dst, indices, dim, descending, whole=True)


def topk(src: Any, values: Any, indices: Any = None, dim: int = -1, largest: bool = True) -> None:
    """The greatest elements along axis `dim`, greatest first: as many as `values` has room for."""
    _order(src, values, indices, dim, largest, whole=False)


def _order(src: Any, values: Any, indices: Any, dim: int, descending: bool, whole: bool) -> None:
    places = None if indices is None else operand(indices)
    builder().sort(operand(src), operand(values), places, static_int(dim, "dim"), bool(descending), whole)


def argmax(src: Any, dst: Any, dim: int = -1) -> None:
    """The index of the greatest element along axis `dim`: the first of several, or that of the first NaN."""
    builder().index_of_extreme(operand(src), operand(dst), static_int(dim, "dim"), True)


def argmin(src: Any, dst: Any, dim: int = -1) -> None:
    """Like T.argmax, for the least element."""
    builder().index_of_extreme(operand(src), operand(dst), static_int(dim, "dim"), False)
