"""Python's searches, lookups and builtins, where what decides them is known only on the device.

Each does just what Python does if all is known.
"""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Collection, Iterable, Sequence, Set, ValuesView
from typing import Any

from .._core import Op
from ._control import serial
from ._dtypes import DType
from ._tracer import builder, error
from ._values import Expr, apply, convert, describe, is_run_time, node, select

_REQUIRED = object()


def holds_run_time(value: Any) -> bool:
    return any(map(holds_run_time, value)) if isinstance(value, tuple | list) else is_run_time(value)


def _fold(op: Op, conditions: Sequence[Any]) -> Any:
    """`and` or `or` of them all, as a balanced tree."""
    if len(conditions) <= 1:
        return conditions[0] if conditions else op is Op.AND
    half = (len(conditions) + 1) // 2
    result = apply(op, _fold(op, conditions[:half]), _fold(op, conditions[half:]))
    return result if is_run_time(result) else bool(result)


def equal(a: Any, b: Any) -> Any:
    """`==`, as between the items of containers."""
    if a is b:
        return True
    if isinstance(a, Expr) and "float" not in a.dtype and isinstance(b, Expr) and node(a).same_as(node(b)):
        return True
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)) and holds_run_time([a, b]):
        return len(a) == len(b) and _fold(Op.AND, list(map(equal, a, b)))
    return a == b


def contains(item: Any, values: Any) -> Any:
    """`in`."""
    if isinstance(values, range) and is_run_time(item) and len(values) > 1 and "float" not in item.dtype:
        low, high = sorted((values[0], values[-1]))
        return _fold(Op.AND, [item >= low, item <= high, item % abs(values.step) == low % abs(values.step)])
    is_plain = not isinstance(values, tuple | list | Set | dict | ValuesView | range)
    if is_plain or not holds_run_time([item, list(values) if isinstance(values, ValuesView) else values]):
        return item in values
    return _fold(Op.OR, [equal(item, value) for value in values])


def choose(condition: Any, then: Any, otherwise: Any) -> Any:
    """One of two values that have both been computed."""
    if not is_run_time(condition):
        return then if condition else otherwise
    if then is otherwise:
        return then
    if type(then) is tuple and type(otherwise) is tuple and len(then) == len(otherwise):
        return tuple(map(functools.partial(choose, condition), then, otherwise))
    for value in (then, otherwise):
        if not isinstance(value, Expr | numbers.Real):
            help = "only numbers, and tuples of equally many, can be chosen at run time; use `if` for the rest"
            raise error(
                f"`{condition}` is known only when the kernel runs, so it cannot choose {describe(value)}", help
            )
    return select(condition, then, otherwise)


def _first_match(key: Any, pairs: Iterable[tuple[Any, Any]], default: Any, failure: str) -> Any:
    if is_run_time(key):
        key = key._bound(functools.partial(builder().let, "key"))
    cases = [(equal(key, candidate), value) for candidate, value in pairs]
    if default is _REQUIRED:
        if not cases:
            raise error(failure)
        builder().require(node(_fold(Op.OR, [matches for matches, _ in cases])), failure)
        default = cases.pop()[1]
    for matches, value in reversed(cases):
        default = choose(matches, value, default)
    return default


def item(container: Any, key: Any) -> Any:
    """`container[key]`, for a list, tuple or dict and a key that holds run-time values."""
    if isinstance(container, dict):
        factory = getattr(container, "default_factory", None)
        return _first_match(key, container.items(), factory() if factory else _REQUIRED, f"`{key}` is not a key")
    if not isinstance(key, Expr) or "float" in key.dtype:
        raise error(f"the index of {describe(container)} must be an integer, which `{key}` is not")
    position = select(key < 0, key + len(container), key)
    return _first_match(position, enumerate(container), _REQUIRED, f"the index `{key}` is out of range")


def _get(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    return _first_match(key, table.items(), default, "") if holds_run_time(key) else table.get(key, default)


def _index(values: Sequence[Any], wanted: Any, *bounds: Any) -> Any:
    if not holds_run_time([wanted, values]):
        return values.index(wanted, *bounds)
    positions = range(len(values))[slice(*bounds, *[None] * (2 - len(bounds)))]
    # A shape is searched for one of its sizes, to learn the axis.
    for position in positions if isinstance(wanted, Expr) and builder().is_known_at_launch(wanted._node) else ():
        if wanted.same_as(values[position]):
            return values.index(wanted, *bounds)
    return _first_match(wanted, ((values[i], i) for i in positions), _REQUIRED, f"`{wanted}` is not in the list")


def _count(values: Sequence[Any], wanted: Any) -> Any:
    return sum(equal(wanted, value) for value in values) if holds_run_time([wanted, values]) else values.count(wanted)


def method(owner: Any, name: str) -> Callable[..., Any] | None:
    """What stands in for a method that searches."""
    if type(owner) in (list, tuple) and name in ("index", "count"):
        return functools.partial(_index if name == "index" else _count, owner)
    return functools.partial(_get, owner) if isinstance(owner, dict) and name == "get" else None


def _range(*args: Any, **keywords: Any) -> Any:
    return (serial if keywords or any(map(is_run_time, args)) else range)(*args, **keywords)


def _extreme(builtin: Callable[..., Any], op: Op, *args: Any, key: Any = None, **keywords: Any) -> Any:
    values: Collection[Any] = list(args[0]) if len(args) == 1 else args
    ranks = list(map(key, values)) if key else list(values)
    if not any(map(is_run_time, ranks)):
        return list(values)[builtin(range(len(ranks)), key=ranks.__getitem__)] if ranks else builtin((), **keywords)
    if key is None and not any("float" in node(value).dtype for value in values):
        return functools.reduce(functools.partial(apply, op), values)
    # Unlike T.min and T.max, Python keeps the earlier value if either is a NaN.
    beats = operator.lt if op is Op.MIN else operator.gt
    (best_rank, best), *others = zip(ranks, values, strict=True)
    for rank, value in others:
        best_rank, best = (_named(each) for each in choose(beats(rank, best_rank), (rank, value), (best_rank, best)))
    return best


def _named(value: Any) -> Any:
    return value._bound(functools.partial(builder().let, "best")) if isinstance(value, Expr) else value


def _converting(builtin: type, on_device: Callable[[Expr], Any]) -> Callable[..., Any]:
    def converted(*args: Any, **keywords: Any) -> Any:
        return on_device(args[0]) if len(args) == 1 and is_run_time(args[0]) else builtin(*args, **keywords)

    return converted


BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    min: functools.partial(_extreme, min, Op.MIN),
    max: functools.partial(_extreme, max, Op.MAX),
    bool: _converting(bool, lambda x: convert(x, DType("bool"))),
    int: _converting(int, lambda x: x.__trunc__() + 0),
    float: _converting(float, lambda x: x * 1.0),
}
