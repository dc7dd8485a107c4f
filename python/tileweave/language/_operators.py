"""What rewritten expressions call for the operators that Python does not let objects overload."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from .._core import Op
from . import _lookups
from ._math import if_then_else
from ._merges import is_scalar
from ._tracer import Namespace, ScopeKind, Tracer, error
from ._values import UNSET, Expr, Node, apply, compute, is_run_time, node

_END = object()


class Operators:
    """Each does what Python does unless a run-time value decides it. An operand that may be skipped is a function."""

    def __init__(self, tracer: Tracer, namespace: Namespace) -> None:
        self._tracer = tracer
        self._builder = tracer.builder
        self._namespace = namespace

    def static(self, value: Any) -> Any:
        """A value that decides something for Python."""
        if is_run_time(value):
            raise error(f"`{value}` is known only when the kernel runs, but here Python must decide on it now")
        return value

    def _arm(self, evaluate: Callable[[], Any]) -> tuple[_core.Statements, Any]:
        """Traces what the device evaluates only on demand."""
        self._builder.begin_aside()
        scope = self._tracer.push(ScopeKind.ARM, self._namespace)
        value = evaluate()
        value = value._evaluated() if isinstance(value, Expr) else value
        self._tracer.pop(scope)
        return self._builder.end_aside(), value

    def _lazy(self, condition: Node, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        (first, a), (second, b) = self._arm(then), self._arm(otherwise)
        return self._chosen(condition, first, a, second, b)

    def _chosen(self, condition: Node, first: _core.Statements, a: Any, second: _core.Statements, b: Any) -> Any:
        if a is None and b is None:
            self._builder.choose(condition, first, UNSET, second, UNSET)
            return None
        if isinstance(a, tuple) and not first and not second:
            return _lookups.choose(Expr(condition), a, b)
        return compute(lambda x, y: self._builder.choose(condition, first, x, second, y), a, b)

    def _logical(self, op: Op, a: Expr, b: Callable[[], Any], is_test: bool) -> Any:
        a = a._evaluated()
        statements, value = self._arm(b)
        if not isinstance(value, Expr) and (is_test or (a.dtype == "bool" and not is_scalar(value))):
            value = bool(value)
        is_truth = is_test or (a.dtype == "bool" and node(value).dtype == "bool") or a.dtype.lanes > 1
        if is_truth and not statements:
            return apply(op, a, value)
        needs_b = node(a) if op is Op.AND else Node.unary(Op.NOT, node(a))
        nothing, _ = self._arm(lambda: None)
        if is_truth:
            return self._chosen(needs_b, statements, apply(Op.AND, True, value), nothing, op is Op.OR)
        return self._chosen(needs_b, statements, value, nothing, a)

    def both(self, a: Any, b: Callable[[], Any], is_test: bool) -> Any:
        return self._logical(Op.AND, a, b, is_test) if is_run_time(a) else a and b()

    def either(self, a: Any, b: Callable[[], Any], is_test: bool) -> Any:
        return self._logical(Op.OR, a, b, is_test) if is_run_time(a) else a or b()

    def negate(self, a: Any) -> Any:
        return Expr(Node.unary(Op.NOT, node(a))) if is_run_time(a) else not a

    def compare(self, a: Any, b: Any, is_equality: bool) -> Any:
        """`==` or `!=`."""
        if not isinstance(a, tuple | list) or not _lookups.holds_run_time([a, b]):
            return a == b if is_equality else a != b
        return _lookups.equal(a, b) if is_equality else self.negate(_lookups.equal(a, b))

    def is_boolean(self, a: Any, truth: bool) -> Any:
        """`a is True` or `a is False`."""
        return a == truth if isinstance(a, Expr) and a.dtype == "bool" else a is truth

    def contains(self, item: Any, values: Any) -> Any:
        return _lookups.contains(item, values)

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if is_run_time(condition):
            return self._lazy(node(condition), then, otherwise)
        return then() if condition else otherwise()

    def call_if_then_else(
        self, callee: Any, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], **keywords: Any
    ) -> Any:
        if callee is not if_then_else or keywords.keys() - {"dtype"}:
            return callee(condition, then(), otherwise(), **keywords)
        return self._lazy(node(condition), then, otherwise)

    def builtin(self, callee: Any) -> Any:
        """What to call in place of one of Python's own functions."""
        if callee is any or callee is all:
            return functools.partial(self._search, callee is any)
        return next((staged for known, staged in _lookups.BUILTINS.items() if known is callee), callee)

    def _search(self, is_any: bool, values: Iterable[Any]) -> Any:
        """`any` or `all`, which evaluate an item only if the earlier ones have not decided."""
        items, result = iter(values), not is_any
        item: Any = None

        def following() -> Any:
            nonlocal item
            item = next(items, _END)
            return (not is_any) if item is _END else item

        while item is not _END and (is_run_time(result) or bool(result) != is_any):
            result = (self.either if is_any else self.both)(result, following, True)
        return apply(Op.AND, True, result) if is_run_time(result) else bool(result)
