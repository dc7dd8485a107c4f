"""The state of the function that this thread is tracing."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

from .. import _core
from .._errors import CompileError
from ._decisions import Decisions

MAX_TRACES = 100

_Result = TypeVar("_Result")


class NotTracingError(CompileError):
    """An operation of the language was called from plain Python."""


class NotIterableError(CompileError, TypeError):
    """Also a TypeError, by which plain Python tells one value from a sequence."""


def error(message: str, help: str = "") -> CompileError:
    """A mistake in the kernel. The tracer adds the line."""
    return CompileError(f"{message}\nhelp: {help}" if help else message, message=message, help=help)


class ScopeKind(enum.Enum):
    FUNCTION = "function"
    KERNEL = "kernel"
    BRANCH = "branch"
    ARM = "conditional expression"
    LOOP = "loop"


class LoopInfo(NamedTuple):
    """What is known of a loop before its body is traced."""

    trip_count: int | None = None
    is_ordered: bool = True


class ScopeListener(Protocol):
    """Is told of the control flow in one scope, to keep Python's state in step with it."""

    def begin_iteration(self) -> None: ...
    def end_path(self, breaks: bool) -> None: ...
    def begin_else(self) -> None: ...
    def end(self) -> None: ...
    def resume(self) -> None: ...
    def cancel(self) -> None: ...


class Namespace(Protocol):
    """The names of one run of a kernel's or macro's body."""

    def site(self) -> Hashable: ...
    def listen_to(self, scope: Scope) -> ScopeListener: ...
    def break_on_device(self) -> bool: ...


class EagerState(Protocol):
    """What a function in the eager style keeps while it is traced."""

    def reach_kernel(self) -> None: ...


class Scope:
    """A block of the traced program."""

    listener: ScopeListener

    def __init__(
        self, kind: ScopeKind, key: Hashable, parent: Scope | None, builder_depth: int, info: LoopInfo
    ) -> None:
        self.kind = kind
        self.key = key  # The same in each trace of the function.
        self.parent = parent
        self.builder_depth = builder_depth
        self.info = info
        self.is_open = True
        self.is_else = False
        self.is_reached = True  # False after a jump.
        self.loop: Scope | None = self if kind is ScopeKind.LOOP else parent and parent.loop  # The innermost.
        self.jumps = 0  # How many statements have left an iteration of this loop so far.
        self.children: dict[Hashable, int] = {}
        # How many run-time loops and branches enclose its statements.
        self.controls: int = (parent.controls if parent else 0) + (kind not in (ScopeKind.FUNCTION, ScopeKind.KERNEL))


class Tracer:
    def __init__(self, name: str, location: _core.Location, decisions: Decisions) -> None:
        self.builder = _core.Builder(name, location)
        self.decisions = decisions
        self.scope = Scope(ScopeKind.FUNCTION, None, None, 0, LoopInfo())
        self.namespaces: list[Namespace] = []  # The kernel's, then those of the macros that are running.
        self.live_cells: dict[int, Any] = {}  # The Python variables that they have assigned, by identity.
        self.undo: Callable[[], None] = lambda: None  # Takes back what the trace did to Python's state.
        self.values_made = 0
        self.pass_configs: dict[str, Any] = {}
        self.compile_flags: list[str] = []
        self.attributes: dict[str, Any] = {}
        self.host_mapped: list[tuple[_core.Buffer, _core.Location]] = []
        self.register_layouts: dict[int, Any] = {}  # The T.Fragments of annotated buffers, by their serial numbers.
        self.specialization: EagerState | None = None
        self.random_stream: _core.RandomStream | None = None
        self.reduce_operator: Any = None
        self.barrier_table: Any = None
        self.tensor_memory: set[int] = set()  # The serial numbers of its tiles.
        self.block_safe_values: list[dict[_core.Buffer, _core.Expr]] = []  # For each open T.sblock of the kernel.
        self.grid_rank = 1
        self.cluster_dims = [1, 1, 1]
        self.follows_addresses = False

    def is_in_tensor_memory(self, buffer: _core.Buffer) -> bool:
        return _core.storage_of(buffer).serial in self.tensor_memory

    def next_key(self, kind: ScopeKind, namespace: Namespace | None = None) -> Hashable:
        """A key for a scope that starts here."""
        site = kind.value, self.scope.is_else, (namespace or self.namespaces[-1]).site()
        count = self.scope.children[site] = self.scope.children.get(site, 0) + 1
        return self.scope.key, site, count

    def push(
        self, kind: ScopeKind, namespace: Namespace | None = None, key: Hashable = None, info: LoopInfo | None = None
    ) -> Scope:
        """Starts a scope, which will take with it whatever the builder opens from now on."""
        scope = Scope(kind, key or self.next_key(kind, namespace), self.scope, self.builder.depth(), info or LoopInfo())
        scope.listener = (namespace or self.namespaces[-1]).listen_to(scope)
        self.scope = scope
        return scope

    def pop(self, scope: Scope) -> None:
        """Ends `scope` and those within it."""
        while scope.is_open and self.scope.parent:
            ended = self.scope
            ended.listener.end()
            self.builder.end_to(ended.builder_depth)
            ended.is_open, self.scope = False, self.scope.parent
            ended.listener.resume()

    def cancel(self, scope: Scope) -> None:
        """Ends a scope in which the builder has opened nothing, as if it had never begun."""
        scope.is_open, self.scope = False, scope.parent or scope
        scope.listener.cancel()

    def switch_to_else(self, scope: Scope) -> None:
        scope.listener.begin_else()
        self.builder.end_to(scope.builder_depth + 1)
        self.builder.begin_else()
        scope.is_else = scope.is_reached = True

    def jump(self, kind: _core.Jump) -> None:
        loop = self.scope.loop
        if loop and kind is not _core.Jump.RETURN and self.scope.is_reached:
            loop.jumps += 1
            loop.listener.end_path(kind is _core.Jump.BREAK)
        self.builder.jump(kind)
        self.scope.is_reached = False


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
            if isinstance(unlocated, NotIterableError):
                located.__class__ = NotIterableError
            raise located.with_traceback(unlocated.__traceback__) from None
    finally:
        _state.tracer = outer


def trace(name: str, location: _core.Location, body: Callable[[Tracer], _Result]) -> _Result:
    """Runs `body` under a new tracer, and again for as long as that revises its decisions."""
    decisions, traces = Decisions(), 0
    while True:
        current = Tracer(name, location, decisions)
        with tracing(current):
            try:
                result = body(current)
                if not decisions.is_revised:
                    return result
            except Exception:
                if not decisions.is_revised:  # After a wrong decision, any error may be a consequence.
                    raise
            traces += 1
            if traces == MAX_TRACES:
                current.builder.set_location(location)
                raise error(f"`{name}` has been traced {traces} times, and does something else each time")
            current.undo()
        decisions.restart()
