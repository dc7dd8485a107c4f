"""The state of the function that this thread is tracing."""

from __future__ import annotations

import enum
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .. import _core
from .._errors import CompileError

if TYPE_CHECKING:
    from ._eager import Specialization


class NotTracingError(CompileError):
    """An operation of the language was called from plain Python."""


def error(message: str, help: str = "") -> CompileError:
    """A mistake in the kernel. The tracer adds the line."""
    return CompileError(f"{message}\nhelp: {help}" if help else message, message=message, help=help)


class ScopeKind(enum.Enum):
    FUNCTION = "function"
    KERNEL = "kernel"
    BRANCH = "branch"
    LOOP = "loop"


class Scope:
    """A block of the traced program. The names that it binds die with it."""

    __slots__ = ("builder_depth", "controls", "is_else", "is_open", "kind", "loops", "parent")

    def __init__(self, kind: ScopeKind, parent: Scope | None, builder_depth: int) -> None:
        self.kind = kind
        self.parent = parent
        self.builder_depth = builder_depth
        self.is_open = True
        self.is_else = False
        # How many run-time loops, and how many of those and branches together, enclose its statements.
        self.loops: int = (parent.loops if parent else 0) + (kind is ScopeKind.LOOP)
        self.controls: int = (parent.controls if parent else 0) + (kind in (ScopeKind.LOOP, ScopeKind.BRANCH))


class Tracer:
    def __init__(self, name: str, location: _core.Location) -> None:
        self.builder = _core.Builder(name, location)
        self.scope = Scope(ScopeKind.FUNCTION, None, 0)
        self.macro_depth = 0
        self.pass_configs: dict[str, Any] = {}
        self.compile_flags: list[str] = []
        self.specialization: Specialization | None = None
        self.random_stream: _core.RandomStream | None = None
        self.reduce_operator: Any = None
        self.barrier_table: Any = None
        self.grid_rank = 1
        self.follows_addresses = False

    def push(self, kind: ScopeKind) -> Scope:
        """Starts a scope, which will take with it whatever the builder opens from now on."""
        self.scope = Scope(kind, self.scope, self.builder.depth())
        return self.scope

    def pop(self, scope: Scope, keep: int = 0) -> None:
        """Ends `scope` and those within it, leaving the first `keep` of the builder's scopes for it open."""
        self.builder.end_to(scope.builder_depth + keep)
        while scope.is_open and self.scope.parent:
            self.scope.is_open = False
            self.scope = self.scope.parent

    def switch_to_else(self, scope: Scope) -> Scope:
        self.pop(scope, keep=1)
        self.builder.begin_else()
        self.scope = Scope(ScopeKind.BRANCH, self.scope, scope.builder_depth)
        self.scope.is_else = True
        return self.scope


class _ThreadState(threading.local):
    tracer: Tracer | None = None


_state = _ThreadState()


def active_tracer() -> Tracer | None:
    return _state.tracer


def tracer() -> Tracer:
    if _state.tracer is None:
        raise NotTracingError("this operation belongs in a function decorated with T.prim_func or tileweave.jit")
    return _state.tracer


def builder() -> _core.Builder:
    return tracer().builder


@contextmanager
def tracing(current: Tracer | None) -> Iterator[None]:
    """Makes `current` this thread's tracer, and gives its current line to errors that have none."""
    outer, _state.tracer = _state.tracer, current
    try:
        yield
    except CompileError as unlocated:
        if unlocated.file is not None or current is None:
            raise
        try:
            current.builder.fail(unlocated.message, unlocated.help)
        except CompileError as located:
            raise located.with_traceback(unlocated.__traceback__) from None
    finally:
        _state.tracer = outer
