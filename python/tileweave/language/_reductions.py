"""Reductions, scans and reducers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core
from .._core import Combiner
from ._control import Annotations
from ._dtypes import DType
from ._tracer import ScopeKind, builder, error, tracer
from ._values import Buffer, Expr, choice, node, nodes, operand, optional_node, static_int, whole_buffer

__all__ = [
    "all_of",
    "alloc_reducer",
    "any_of",
    "cummax",
    "cumsum",
    "finalize_reducer",
    "reduce",
    "reduce_absmax",
    "reduce_abssum",
    "reduce_bitand",
    "reduce_bitor",
    "reduce_bitxor",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
    "reducer_init",
    "reducer_update",
    "scan",
]

_COMBINERS = {
    "sum": Combiner.SUM,
    "max": Combiner.MAX,
    "min": Combiner.MIN,
    "bitand": Combiner.BIT_AND,
    "bitor": Combiner.BIT_OR,
    "bitxor": Combiner.BIT_XOR,
}
_PROPAGATING_NAN = {Combiner.MAX: Combiner.MAX_PROPAGATING_NAN, Combiner.MIN: Combiner.MIN_PROPAGATING_NAN}


def _reduce(combiner: Combiner, buffer: Any, out: Any, dim: int, clear: bool, absolute: bool = False) -> None:
    builder().reduce(combiner, operand(buffer), operand(out), static_int(dim, "dim"), bool(clear), absolute)


def reduce_sum(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Annotations = None
) -> None:
    """Sums axis `dim` of `buffer` into `out`, in the type of `out`. Without `clear`, the old `out` counts once."""
    _reduce(Combiner.SUM, buffer, out, dim, clear)


def reduce_max(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Annotations = None,
) -> None:
    """Like T.reduce_sum, for the greatest value. NaNs are skipped unless `nan_propagate`."""
    reduce(buffer, out, "max", dim, clear, batch, {"nan_propagate": nan_propagate, **(annotations or {})})


def reduce_min(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Annotations = None,
) -> None:
    """Like T.reduce_sum, for the least value. NaNs are skipped unless `nan_propagate`."""
    reduce(buffer, out, "min", dim, clear, batch, {"nan_propagate": nan_propagate, **(annotations or {})})


def reduce_absmax(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Annotations = None,
) -> None:
    """Like T.reduce_max, for the greatest magnitude."""
    reduce(buffer, out, "absmax", dim, clear, batch, {"nan_propagate": nan_propagate, **(annotations or {})})


def reduce_abssum(buffer: Any, out: Any, dim: int = -1, batch: int = 1, annotations: Annotations = None) -> None:
    """Like T.reduce_sum, for the sum of magnitudes."""
    _reduce(Combiner.SUM, buffer, out, dim, clear=True, absolute=True)


def reduce_bitand(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Annotations = None
) -> None:
    """Like T.reduce_sum, with `&`."""
    _reduce(Combiner.BIT_AND, buffer, out, dim, clear)


def reduce_bitor(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Annotations = None
) -> None:
    """Like T.reduce_sum, with `|`."""
    _reduce(Combiner.BIT_OR, buffer, out, dim, clear)


def reduce_bitxor(
    buffer: Any, out: Any, dim: int = -1, clear: bool = True, batch: int = 1, annotations: Annotations = None
) -> None:
    """Like T.reduce_sum, with `^`."""
    _reduce(Combiner.BIT_XOR, buffer, out, dim, clear)


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str | None = None,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    annotations: Annotations = None,
    fn: Callable[[Any, Any], Any] | None = None,
) -> None:
    """The reduction whose name follows `reduce_`, such as "sum" or "absmax"; or the one by `fn`, as in T.scan."""
    if fn is not None and (reduce_type is not None or not clear):
        raise error("a reduction by `fn` takes no `reduce_type`, and always clears its result")
    if fn is not None:
        builder().fold(_combination(fn, out), _operands(buffer), _operands(out), static_int(dim, "dim"))
        return
    kinds = {**_COMBINERS, "abssum": Combiner.SUM, "absmax": Combiner.MAX}
    combiner = choice("reduce_type", reduce_type, kinds)
    if (annotations or {}).get("nan_propagate"):
        combiner = _PROPAGATING_NAN.get(combiner, combiner)
    _reduce(combiner, buffer, out, dim, clear, absolute=reduce_type in ("abssum", "absmax"))


def _operands(tiles: Any) -> list[_core.Operand]:
    return [operand(tile) for tile in (tiles if isinstance(tiles, tuple | list) else [tiles])]


def _combination(fn: Callable[[Any, Any], Any], results: Any) -> _core.Combination:
    types = [result.buffer.dtype for result in _operands(results)]
    return trace_combination(fn, types, isinstance(results, tuple | list))


def trace_combination(fn: Callable[[Any, Any], Any], types: list[str], is_tuple: bool) -> _core.Combination:
    """Traces `fn` once. It takes and gives tuples, or else single values."""
    current = tracer()
    left, right = ([current.builder.fresh(dtype) for dtype in types] for _ in range(2))
    current.builder.begin_aside()
    scope = current.push(ScopeKind.ARM, current.namespaces[-1])
    given = fn(*(tuple(map(Expr, side)) if is_tuple else Expr(side[0]) for side in (left, right)))
    values = given if isinstance(given, tuple | list) else [given]
    computed = [node(value, types[min(place, len(types) - 1)]) for place, value in enumerate(values)]
    current.pop(scope)
    return _core.Combination(left, right, current.builder.end_aside(), computed)


def scan(src: Any, dst: Any = None, dim: int = -1, reverse: bool = False, *, fn: Callable[[Any, Any], Any]) -> None:
    """The running fold by `fn` along axis `dim`, each element included; in place without `dst`.

    `fn(earlier, later)` is an associative macro. If `src` and `dst` are tuples of tiles, it takes and returns tuples.
    """
    dst = src if dst is None else dst
    builder().scan_by(_combination(fn, dst), _operands(src), _operands(dst), static_int(dim, "dim"), bool(reverse))


def _scan(combiner: Combiner, src: Any, dst: Any, dim: int, reverse: bool) -> None:
    builder().scan(combiner, operand(src), operand(src if dst is None else dst), static_int(dim, "dim"), bool(reverse))


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Annotations = None) -> None:
    """The running sum along axis `dim`, each element included; in place without `dst`."""
    _scan(Combiner.SUM, src, dst, dim, reverse)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Annotations = None) -> None:
    """The running maximum along axis `dim`, each element included; in place without `dst`."""
    _scan(Combiner.MAX, src, dst, dim, reverse)


def any_of(buffer: Any) -> Expr:
    """Whether any element of a buffer or a slice is not zero. Each thread tests them all."""
    return Expr(builder().test_elements(operand(buffer), False))


def all_of(buffer: Any) -> Expr:
    """Whether no element of a buffer or a slice is zero. Each thread tests them all."""
    return Expr(builder().test_elements(operand(buffer), True))


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Buffer:
    """A fragment that collects one contribution from each iteration of T.Parallel loops.

    Open it with T.reducer_init or T.fill, update it with T.reducer_update or `r[k] += v`, and close it with
    T.finalize_reducer. `op` is "sum", "max", "min", "bitand", "bitor" or "bitxor".
    """
    choice("replication", replication, dict.fromkeys((None, "all", "none")))
    return Buffer(builder().allocate_reducer(nodes(shape), DType(dtype), choice("op", op, _COMBINERS)))


def reducer_init(reducer: Buffer, init: Any = None) -> None:
    """Opens a reducer. `init`, if given, counts once."""
    buffer = whole_buffer(reducer, "a reducer")
    builder().open_reducer(buffer, optional_node(init, buffer.dtype))


def reducer_update(element: Any, value: Any) -> None:
    """Contributes `value` to an element of an open reducer."""
    place = operand(element)
    builder().update_reducer(place, node(value, place.buffer.dtype))


def finalize_reducer(reducer: Buffer, dst: Any = None, batch: int = 1, annotations: Annotations = None) -> None:
    """Combines the contributions. The result is in the reducer, and in `dst` if that is given."""
    builder().close_reducer(whole_buffer(reducer, "a reducer"))
    if dst is not None and not isinstance(dst, int):
        builder().copy(operand(reducer), operand(dst), True, 0)
