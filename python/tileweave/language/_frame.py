"""What rewritten code calls: one `Frame` for each run of a kernel's or macro's body."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .. import _core
from .._errors import CompileError
from ._control import Block, DeviceLoop, HardwareLoop, If, serial
from ._decisions import LoopForm
from ._joins import Join
from ._merges import is_scalar, resolved
from ._names import Names
from ._operators import Operators
from ._parts import Attributes, Items, is_new_variable, mentioned, sample
from ._places import is_library
from ._staged import StagedFunction
from ._tracer import Scope, ScopeKind, Tracer, error
from ._values import (
    Buffer,
    DataPointer,
    Expr,
    Node,
    Region,
    Size,
    Variable,
    VariableValue,
    assign,
    describe,
    is_run_time,
    node,
    operand,
)

MAX_PYTHON_ITERATIONS = 65536

_IMMUTABLE = (int, float, str, Buffer)


class _Loop(NamedTuple):
    is_on_device: bool
    controls: int
    while_key: Hashable = None  # Of a `while` that Python runs.


class _Mark(NamedTuple):
    """Where a `try` or `with` block began."""

    depth: int
    loops: int
    device_loop: Scope | None
    jumps: int


class _StaticBranch:
    __slots__ = ("_is_taken",)

    def __init__(self, is_taken: bool) -> None:
        self._is_taken = is_taken

    def then(self) -> bool:
        return self._is_taken

    def otherwise(self) -> bool:
        return not self._is_taken

    def end(self) -> None:
        pass


class _DeviceBranch:
    __slots__ = ("_scope", "_tracer")

    def __init__(self, tracer: Tracer, condition: Node) -> None:
        self._tracer = tracer
        self._scope = tracer.push(ScopeKind.BRANCH)
        tracer.builder.begin_if(condition)

    def then(self) -> bool:
        return True

    def otherwise(self) -> bool:
        self._tracer.switch_to_else(self._scope)
        return True

    def end(self) -> None:
        self._tracer.pop(self._scope)


class Frame(Operators):
    def __init__(self, tracer: Tracer, function: StagedFunction, caller: _core.Location | None = None) -> None:
        super().__init__(tracer, self)
        self._function = function
        self._assigned = function.assigned
        self._caller = caller
        self._call_site = tracer.namespaces[-1].site() if tracer.namespaces else None
        self._controls = tracer.scope.controls
        self._names = Names(tracer, function.function, self.at)
        self._slices: list[Region] = []  # Those that T.Ref parameters refer to.
        self._loops: list[_Loop] = []

    def run(self, /, *args: Any, **keywords: Any) -> Any:
        is_outermost = not self._tracer.namespaces
        if is_outermost:
            self._tracer.undo = self._names.undo
        self._tracer.namespaces.append(self)
        try:
            return self._function.bound_to(self, self._tracer.live_cells)(*args, **keywords)
        finally:
            self._tracer.namespaces.pop()
            if is_outermost:
                self._names.release()

    def site(self) -> Hashable:
        return self._call_site, self._names.line

    def listen_to(self, scope: Scope) -> Join:
        return self._names.listen_to(scope)

    def at(self, line: int) -> None:
        self._names.line = line
        self._builder.set_location(self._function.location(line, self._caller))

    # Names.

    def enter(self, variables: FunctionType) -> None:
        self._names.adopt(variables)

    def parameter(self, name: str, value: Any) -> Any:
        mark = self._function.references.get(name)
        if mark is None or isinstance(value, Buffer):
            return self.rebind(name, value)
        if isinstance(value, Region):
            self._slices.append(Region(self._builder.pinned(operand(value))))
            return self._slices[-1]
        if isinstance(value, VariableValue) or (isinstance(value, Expr) and value._node.is_load):
            return Variable(self._builder.load_operand(self._builder.pinned(operand(value))), is_named=True)
        if mark == "Var":  # Which has also served as the plain type of an index.
            return self.rebind(name, value)
        raise error(f"`{name}` is a T.Ref, so it needs a variable, an element or a slice, not `{value}`")

    def declare(self, name: str, value: Any, annotation: Any) -> Any:
        """`name: annotation`. In a macro, that is only a note to the reader."""
        return value

    def bind(self, name: str, value: Any) -> Any:
        """`name = value`."""
        previous = self._names.place(name).get()
        is_assignable = isinstance(previous, Variable) or any(previous is each for each in self._slices)
        if is_assignable and name != "_" and is_scalar(value) and not is_new_variable(value):
            assign(self._load(name), value)
            return previous
        return self.rebind(name, value)

    def rebind(self, name: str, value: Any) -> Any:
        """The same, whatever the name held before."""
        self.unbind(name)
        if isinstance(value, HardwareLoop):
            value = value.enter(self._builder)
        if is_new_variable(value):
            return value.named(name)
        if isinstance(value, Expr) and not isinstance(value, DataPointer):
            known = value._node.value
            if known is None:
                return value._bound(functools.partial(self._builder.let, name))
            return known if value.dtype == "int32" else value
        elif isinstance(value, Buffer):
            self._builder.name(value._buffer, name)
        elif isinstance(value, Region):
            return Region(self._builder.pinned(operand(value)))
        return value

    def unbind(self, name: str) -> None:
        """The name is about to lose its value."""
        self._names.store(self._names.place(name), (name,))

    def _load(self, name: str) -> Any:
        return self._names.load(self._names.place(name), (name,))

    def _is_fixed(self, name: str, value: Any) -> bool:
        """Whether a use needs no log. Other code that could change the name logs it when the body mentions that."""
        return isinstance(value, _IMMUTABLE) and name not in self._assigned

    def read(self, name: str, value: Any) -> Any:
        if self._is_fixed(name, value):
            return value
        self._names.reach(self._load(name), (name,))
        return mentioned(value)

    def items(self, owner: Any, name: str | None = None) -> Any:
        """What stands before a subscript."""
        if name and self._is_fixed(name, owner):
            return owner
        owner = self._owner(owner, name)
        if isinstance(owner, list | tuple | dict):
            return Items(self._names, owner, name)
        if name:
            self._names.reach(owner, (name,))
        return owner

    def attributes(self, owner: Any, name: str | None = None) -> Any:
        """What stands before a dot."""
        if isinstance(owner, ModuleType) and is_library(owner.__name__) and name not in self._assigned:
            return owner
        owner = self._owner(owner, name)
        return owner if isinstance(owner, Expr | Buffer | Region) else Attributes(self._names, owner, name)

    def _owner(self, owner: Any, name: str | None) -> Any:
        if name:
            self._load(name)
        return resolved(owner)

    def sample(self, value: Any) -> Any:
        return sample(value)

    def unpack(self, value: Any, count: int) -> Any:
        # A launch or a loop with one extent gives one index, which may be written as a tuple.
        values = (value,) if isinstance(value, Expr) else tuple(itertools.islice(value, MAX_PYTHON_ITERATIONS))
        if len(values) != count:
            raise error(f"there are {count} names here, but {len(values)} values for them")
        return values

    # Statements.

    def branch(self, condition: Any) -> _StaticBranch | _DeviceBranch:
        if is_run_time(condition):
            return _DeviceBranch(self._tracer, node(condition))
        return _StaticBranch(bool(condition))

    def loop(self, iterable: Any, has_else: bool) -> Iterator[Any]:
        if isinstance(iterable, range):
            iterable = serial(iterable.start, iterable.stop, iterable.step)
        if not isinstance(iterable, DeviceLoop):
            if not isinstance(iterable, Iterable):
                raise error(f"cannot loop over {describe(iterable)}")
            return self._python_loop(iterable)
        if iterable.values is not None and not self._builder.in_kernel():
            return self._python_loop(iterable.values)  # It repeats the launches in its body.
        key = self._tracer.next_key(ScopeKind.LOOP, self)
        if iterable.values is not None and self._tracer.decisions.loop_forms.get(key) is LoopForm.UNROLLED:
            return self._python_loop(map(Size, iterable.values))
        scope = self._tracer.push(ScopeKind.LOOP, self, key, iterable.info)
        indices = iterable.begin(self._builder)
        self._begin_iteration(scope)
        return self._device_loop(scope, indices, has_else)

    def repeat(self, test: Callable[[], Any], is_literal: bool, has_else: bool) -> Iterator[Any]:
        """`while`. Python runs the loop for as long as it can tell the condition, and the device runs the rest."""
        if not self._builder.in_kernel():
            yield from self._python_loop(iter(lambda: bool(self.static(test())), False))
            return
        line, first_key = self._names.line, self._tracer.next_key(ScopeKind.LOOP, self)
        is_on_device = is_literal or self._tracer.decisions.loop_forms.get(first_key) is LoopForm.ON_DEVICE
        for count in itertools.count():
            self._check_iterations(count)
            scope = self._tracer.push(ScopeKind.LOOP, self, (first_key, count))
            self._builder.begin_aside()
            self._begin_iteration(scope)
            holds = test()
            condition = node(holds if isinstance(holds, Expr) else bool(holds))
            statements = self._builder.end_aside()
            if statements or condition.value is None or (is_on_device and condition.value):
                self._builder.begin_while(condition, statements)
                yield from self._device_loop(scope, None, has_else)
                return
            self._tracer.cancel(scope)
            if not condition.value:
                return
            self._loops.append(_Loop(False, self._tracer.scope.controls, first_key))
            yield None
            self._loops.pop()
            self.at(line)

    def _begin_iteration(self, scope: Scope) -> None:
        self._builder.note_loop()
        scope.listener.begin_iteration()

    def _device_loop(self, scope: Scope, indices: Any, has_else: bool) -> Iterator[Any]:
        if has_else:
            raise error("a loop that runs on the device cannot have an `else`")
        self._loops.append(_Loop(True, scope.controls))
        yield indices
        self._loops.pop()
        self._tracer.pop(scope)

    def _python_loop(self, iterable: Iterable[Any]) -> Iterator[Any]:
        line = self._names.line
        self._loops.append(_Loop(False, self._tracer.scope.controls))
        for count, item in enumerate(iterable):
            self._check_iterations(count)
            yield item
            self.at(line)
        self._loops.pop()

    def _check_iterations(self, count: int) -> None:
        if count == MAX_PYTHON_ITERATIONS:
            raise error(
                f"this loop runs while the kernel is traced, and has not ended after {count} iterations",
                "to loop on the device, use T.serial, or a condition on a variable from T.alloc_var",
            )

    def leave(self, breaks: bool) -> bool:
        """`break` or `continue`. Returns whether Python's own loop is the one to leave."""
        loop = self._loops[-1]
        if loop.is_on_device:
            self._tracer.jump(_core.Jump.BREAK if breaks else _core.Jump.CONTINUE)
            return False
        if loop.controls != self._tracer.scope.controls:
            raise self._cannot_leave(loop, "a run-time condition")
        if breaks:
            self._loops.pop()
        return True

    def break_on_device(self) -> bool:
        """T.loop_break, here or in what this body has called. Returns whether the body is in a loop."""
        if self._loops and not self._loops[-1].is_on_device:
            raise self._cannot_leave(self._loops[-1], "T.loop_break")
        return bool(self._loops) and not self.leave(breaks=True)

    def _cannot_leave(self, loop: _Loop, cause: str) -> CompileError:
        if loop.while_key:
            self._tracer.decisions.set_form(loop.while_key, LoopForm.ON_DEVICE)
        return error(
            f"a loop over Python values is unrolled, so {cause} cannot leave it",
            "put the rest of the body under an `if`, or loop with T.serial",
        )

    def finish(self, value: Any) -> Any:
        """`return`."""
        if self._tracer.scope.controls != self._controls:
            raise error(
                "`return` ends the tracing, so it cannot be inside a run-time branch or loop",
                "T.thread_return() ends a thread; a variable from T.alloc_var carries a result out",
            )
        return tuple(map(sample, value)) if type(value) is tuple else sample(value)

    def check(self, condition: Any, message: Callable[[], Any]) -> None:
        """`assert`."""
        if is_run_time(condition):
            self._builder.require(node(condition), str(message()))
        elif not condition:
            raise AssertionError(message())

    def begin_try(self) -> _Mark:
        loop = self._tracer.scope.loop
        return _Mark(self._builder.depth(), len(self._loops), loop, loop.jumps if loop else 0)

    def catch(self, start: _Mark) -> None:
        """`except`."""
        if self._builder.depth() != start.depth:
            raise error(
                "an exception that is raised while tracing cannot leave a run-time branch, loop or kernel",
                "catch it inside",
            )
        del self._loops[start.loops :]

    def clean_up(self, start: _Mark) -> None:
        """`finally`."""
        if start.device_loop and start.device_loop.jumps != start.jumps:
            raise error(
                "a `break` or `continue` on the device would skip the clean-up of this block",
                "put the rest of the block under an `if`, and leave the loop after it",
            )

    @contextlib.contextmanager
    def context(self, manager: Any) -> Iterator[Any]:
        """`with`."""
        start, line = self.begin_try(), self._names.line
        with manager as entered:
            try:
                yield entered
            finally:
                left_at = self._builder.now()
        if self._builder.now() != left_at and not isinstance(manager, Block | If):
            self.at(line)
            self.clean_up(start)

    def refuse(self, message: str) -> None:
        raise error(message)
