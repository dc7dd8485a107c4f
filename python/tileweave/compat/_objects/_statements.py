"""A function's body as TVM's visitors see it.

It shows the calls of extern code and nothing else, and the one change that it allows is to delete such a call. That
serves libraries which leave marker calls in a kernel, and strip them before they compile it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ... import _core
from ... import language as T
from ...language._values import Expr


@dataclass(frozen=True)
class StringImm:
    value: str


@dataclass(frozen=True)
class Op:
    name: str

    @staticmethod
    def get(name: str) -> Op:
        if name not in ("tir.call_extern", "tirx.call_extern"):
            _refuse(f"look for the operation {name!r}")
        return _CALL_EXTERN

    def same_as(self, other: object) -> bool:
        return self == other


_CALL_EXTERN = Op("tirx.call_extern")


class Call:
    """A `T.call_extern`. The first of its `args` is the name of the function."""

    op = _CALL_EXTERN

    def __init__(self, site: _core.CallSite) -> None:
        self.dtype = T.dtype(site.dtype)
        self.args = [StringImm(site.callee), *map(Expr, site.args)]


class Stmt:
    """A statement."""


@dataclass(frozen=True, eq=False)
class Evaluate(Stmt):
    """A call whose result is not used. With a constant instead, it does nothing."""

    value: Any
    span: object = None


@dataclass(frozen=True, eq=False)
class Body(Stmt):
    """All the statements of `function`, less the calls at the positions `deleted`."""

    function: T.PrimFunc
    deleted: frozenset[int] = field(default_factory=frozenset)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the body of a function has no `{name}` in tileweave; {_LIMIT}")

    def __str__(self) -> str:
        return str(self.edited())

    def edited(self) -> _core.Function:
        return _core.without_extern_calls(self.function._function, set(self.deleted))


_LIMIT = "it shows only the calls of T.call_extern, and ir_transform can only replace one by Evaluate(0)"


def _refuse(action: str) -> NoReturn:
    raise NotImplementedError(f"tileweave cannot {action}. Of the body of a function, {_LIMIT}")


def _calls(body: Body) -> Iterable[tuple[int, Call | Evaluate]]:
    for position, site in enumerate(_core.extern_calls(body.function._function)):
        if position not in body.deleted:
            yield position, Call(site) if site.is_result_used else Evaluate(Call(site))


def _checked(body: object) -> Body:
    if not isinstance(body, Body):
        _refuse(f"walk a {type(body).__name__}")
    return body


def post_order_visit(stmt: Body, fvisit: Callable[[Any], object]) -> None:
    for _, node in _calls(_checked(stmt)):
        if isinstance(node, Evaluate):
            fvisit(node.value)
        fvisit(node)
    fvisit(stmt)


def _does_nothing(node: object) -> bool:
    value = node.value if isinstance(node, Evaluate) else None
    return isinstance(value, int) or (isinstance(value, Expr) and value._node.value is not None)


def ir_transform(
    stmt: Body,
    preorder: Callable[[Any], Any] | None,
    postorder: Callable[[Any], Any] | None,
    only_enable: Sequence[str] | None = None,
) -> Body:
    """Each callback returns a replacement or None. A node that `preorder` replaces is not entered."""
    kinds = {name.rpartition(".")[2] for name in only_enable or ()}
    for kind in sorted(kinds - {"Call", "Evaluate"}):
        _refuse(f"transform each {kind}")

    def offered(callback: Callable[[Any], Any] | None, node: Any) -> Any:
        return callback(node) if callback and (not kinds or type(node).__name__ in kinds) else None

    def transformed(node: Any) -> Any:
        replacement = offered(preorder, node)
        if replacement is None:
            if isinstance(node, Evaluate):
                _expect_same(node.value, transformed(node.value))
            replacement = offered(postorder, node)
        return node if replacement is None else replacement

    if (replacement := offered(preorder, _checked(stmt))) is not None:
        return _checked(replacement)
    deleted = set(stmt.deleted)
    for position, node in _calls(stmt):
        replacement = transformed(node)
        if isinstance(node, Evaluate) and _does_nothing(replacement):
            deleted.add(position)
        else:
            _expect_same(node, replacement)
    body = Body(stmt.function, frozenset(deleted))
    return body if (replacement := offered(postorder, body)) is None else _checked(replacement)


def _expect_same(node: object, replacement: object) -> None:
    if replacement is not node:
        _refuse(f"replace {type(node).__name__} by {type(replacement).__name__}")
