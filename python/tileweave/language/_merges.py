"""The value of a Python name where run-time paths join."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import CompileError
from ._dtypes import DType
from ._tracer import builder, tracer
from ._values import Buffer, Expr, Node, PythonFloat, Region, Variable, assign, is_run_time, node, optional_node, select


class Unmerged(Expr):
    """Stands for a value that differs by the path that the device took. Only a use makes it need a variable."""

    __slots__ = ("_resolve",)

    def __init__(self, resolve: Callable[[], Any]) -> None:
        self._resolve, self._place, self._timestamp = resolve, None, None

    @property
    def _node(self) -> Node:  # type: ignore[override]
        return node(self._resolve())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._resolve(), name)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._resolve()(*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return self._resolve()[key]

    def __repr__(self) -> str:
        return "<a value that differs by path>"


def resolved(value: Any) -> Any:
    """The value to go on with. Resolving an `Unmerged` means that the function must be traced again."""
    return value._resolve() if isinstance(value, Unmerged) else value


def is_same(a: Any, b: Any) -> bool:
    """Whether no program could tell the two apart."""
    if a is b:
        return True
    if isinstance(a, Unmerged) or isinstance(b, Unmerged):
        return False
    if isinstance(a, Expr) and isinstance(b, Expr):
        return a.same_as(b) and not a._node.reads_memory and not (a._place or b._place)
    if isinstance(a, int) and isinstance(b, int):
        return a == b and isinstance(a, bool) == isinstance(b, bool)
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, numbers.Number):
        return repr(a) == repr(b)
    return isinstance(a, str | bytes | range | frozenset | Buffer) and a == b


def is_scalar(value: Any) -> bool:
    return isinstance(value, Expr | numbers.Real)


def ends_with_scope(value: Any) -> bool:
    """Whether it has no meaning outside the scope that made it."""
    if isinstance(value, tuple):
        return any(isinstance(each, Expr | tuple) and ends_with_scope(each) for each in value)
    return isinstance(value, Unmerged | Buffer | Region) or is_run_time(value)


def _like(model: tuple[Any, ...], items: Sequence[Any]) -> tuple[Any, ...]:
    return model._make(items) if hasattr(model, "_make") else tuple(items)


def _placeholder(value: Expr) -> Expr:
    """Has the type of `value`, and can be used in any scope."""
    return (PythonFloat if isinstance(value, PythonFloat) else Expr)(Node.variable("example", value._node.dtype))


def example_of(values: Sequence[Any], in_loop: bool) -> Any:
    """A run-time value whose type holds all of `values`, or None if they are not alike.

    With `in_loop` they are only the first of many, so Python's numbers get the widest types: int64 and float64.
    """
    first = values[0]
    if all(type(value) is type(first) and isinstance(value, tuple) and len(value) == len(first) for value in values):
        items = [example_of([resolved(each) for each in column], in_loop) for column in zip(*values, strict=True)]
        return None if any(each is None for each in items) else _like(first, items)
    if not all(map(is_scalar, values)):
        return None
    typed = [_placeholder(value) for value in values if isinstance(value, Expr)]
    literals = [value for value in values if not isinstance(value, Expr)]
    either = functools.partial(select, Expr(Node.variable("path", "bool")))
    try:
        chosen = functools.reduce(either, [*typed, *literals, *(typed or literals)[:1]])
    except CompileError:
        return None
    if in_loop and not typed and isinstance(chosen, PythonFloat):
        tracer().decisions.use_float64()
    elif in_loop and not typed and chosen.dtype == "int32":
        chosen = DType("int64")(chosen)
    return _placeholder(chosen)


def types_of(example: Any) -> tuple[Any, ...]:
    return tuple(map(types_of, example)) if isinstance(example, tuple) else (type(example), example._node.dtype)


class Variables:
    """One variable for each scalar of an example."""

    def __init__(self, name: str, example: Any, initial: Any = None) -> None:
        self._name, self._example = name, example
        scalars = _scalars(example, example)
        values = _scalars(example, initial) or [None] * len(scalars)
        self._variables = []
        for scalar, value in zip(scalars, values, strict=True):
            dtype = scalar._node.dtype
            self._variables.append(Variable(builder().variable(dtype, optional_node(value, dtype))).named(name))

    def store(self, value: Any) -> None:
        """Does nothing for a value of another shape, which is reported where the paths join."""
        for variable, scalar in zip(self._variables, _scalars(self._example, value), strict=False):
            assign(variable, scalar)

    def load(self) -> Any:
        variables = iter(self._variables)

        def rebuilt(example: Any) -> Any:
            if isinstance(example, tuple):
                return _like(example, [rebuilt(each) for each in example])
            return type(example)(builder().let(self._name, node(next(variables))))

        return rebuilt(self._example)


def _scalars(example: Any, value: Any) -> list[Any]:
    """Those of `value` in order, or none if it is not shaped like `example`."""
    value = resolved(value)
    if not isinstance(example, tuple):
        return [value] if is_scalar(value) else []
    if not isinstance(value, tuple) or len(value) != len(example):
        return []
    parts = [_scalars(*pair) for pair in zip(example, value, strict=True)]
    return [scalar for part in parts for scalar in part] if all(parts) else []
