"""What rewritten code calls: one `Frame` for each run of a kernel's or macro's body."""

from __future__ import annotations

import functools
import itertools
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .. import _core
from .._core import Op
from ._control import DeviceLoop, HardwareLoop, serial
from ._math import if_then_else
from ._staged import StagedFunction
from ._tracer import Scope, ScopeKind, Tracer, error
from ._values import UNSET, Buffer, DataPointer, Expr, Node, Region, Variable, apply, assign, describe, node, node_pair

MAX_PYTHON_TRIPS = 65536


class _Binding(NamedTuple):
    value: Any
    scope: Scope
    line: int
    is_assignable: bool
    # Its meaning ends with its scope: it is a run-time value, or it replaced a different one on some paths only.
    is_scoped: bool


class _Loop(NamedTuple):
    is_on_device: bool
    controls: int


def _is_run_time(value: Any) -> bool:
    """Whether only the device can tell if `value` is true."""
    return isinstance(value, Expr) and value._node.value is None


def _is_searched_on_device(item: Any, values: Any) -> bool:
    if isinstance(values, range | dict):  # A dict with run-time keys is a table that the trace looks things up in.
        return _is_run_time(item) and bool(values) and all(isinstance(value, numbers.Real) for value in values)
    if not isinstance(values, tuple | list | set | frozenset) or not values:
        return False
    operands = item, *values
    return all(isinstance(each, Expr | numbers.Real) for each in operands) and any(map(_is_run_time, operands))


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
        self._scope = self._tracer.switch_to_else(self._scope)
        return True

    def end(self) -> None:
        self._tracer.pop(self._scope)


class Frame:
    def __init__(self, tracer: Tracer, function: StagedFunction, caller: _core.Location | None = None) -> None:
        self._tracer = tracer
        self._builder = tracer.builder
        self._function = function
        self._caller = caller
        self._line = 0
        self._controls = tracer.scope.controls
        self._bindings: dict[str, _Binding] = {}
        self._last_reads: dict[str, int] = {}
        self._loops: list[_Loop] = []

    def at(self, line: int) -> None:
        self._line = line
        self._builder.set_location(self._function.location(line, self._caller))

    # Names.

    def parameter(self, name: str, value: Any) -> Any:
        mark = self._function.references.get(name)
        if mark is None or isinstance(value, Buffer):
            return self.rebind(name, value)
        if isinstance(value, Region):
            value = Region(self._builder.pinned(value._operand))
        elif isinstance(value, Expr) and value._node.is_load:
            place = self._builder.pinned(_core.Operand(value._node))
            value = Variable(self._builder.load_operand(place), is_named=True)
        elif mark == "Var":  # Which has also served as the plain type of an index.
            return self.rebind(name, value)
        else:
            raise error(f"`{name}` is a T.Ref, so it needs a variable, an element or a slice, not `{value}`")
        self._bindings[name] = _Binding(value, self._tracer.scope, self._line, True, True)
        return value

    def declare(self, name: str, value: Any, annotation: Any) -> Any:
        """`name: annotation`. In a macro, that is only a note to the reader."""
        return value

    def bind(self, name: str, value: Any) -> Any:
        """`name = value`."""
        previous = self._bindings.get(name)
        if previous is None or not previous.scope.is_open or name == "_":
            return self.rebind(name, value)
        is_new_variable = isinstance(value, Variable) and not value._is_named
        if previous.is_assignable and isinstance(value, Expr | numbers.Real) and not is_new_variable:
            assign(previous.value, value)
            return previous.value
        if isinstance(previous.value, Expr | numbers.Real) and previous.scope.loops < self._tracer.scope.loops:
            self._warn_if_accumulating(name, previous.value, value)
        return self.rebind(name, value)

    def bind_attribute(self, current: Callable[[], Any], value: Any) -> Any:
        """`owner.attribute = value`. Attributes know no scopes, so only a variable may change inside one."""
        if not isinstance(value, Expr | numbers.Real) or (isinstance(value, Variable) and not value._is_named):
            return value
        try:
            previous = current()
        except AttributeError:
            return self.sample(value)
        if isinstance(previous, Variable):
            assign(previous, value)
            return previous
        if self._tracer.scope.controls > 0:
            raise error(
                "an attribute cannot change inside a run-time branch or loop", "make it a variable with T.alloc_var"
            )
        return self.sample(value)

    def _warn_if_accumulating(self, name: str, previous: Any, value: Any) -> None:
        is_unchanged = isinstance(value, numbers.Real) and not _is_run_time(previous) and value == previous
        if self._last_reads.get(name) == self._line and not is_unchanged:
            message = f"every trip of the loop starts from the `{name}` of before the loop; T.alloc_var accumulates"
            warnings.warn_explicit(message, UserWarning, self._function.file, self._line)

    def rebind(self, name: str, value: Any) -> Any:
        """The same, whatever the name held before."""
        scope, is_variable, is_scoped = self._tracer.scope, False, True
        if isinstance(value, HardwareLoop):
            value = value.enter(self._builder)
        if isinstance(value, Variable) and not value._is_named:
            self._builder.name(_core.Operand(value._node).buffer, name)
            value._is_named = is_variable = True
        elif isinstance(value, Expr) and not isinstance(value, DataPointer):
            value = self._let(name, value)
            is_scoped = isinstance(value, Expr)
        elif isinstance(value, Buffer):
            self._builder.name(value._buffer, name)
        elif isinstance(value, Region):
            value = Region(self._builder.pinned(value._operand))
        else:
            is_scoped = False
        is_scoped = is_scoped or self._replaces_on_some_paths(name, value)
        self._bindings[name] = _Binding(value, scope, self._line, is_variable, is_scoped)
        return value

    def _let(self, name: str, value: Expr) -> Any:
        ir = value._node
        known = ir.value
        if known is not None:
            return known if ir.dtype == "int32" else value
        return Expr(self._builder.let(name, ir), ir if ir.is_load else value._place)

    def _replaces_on_some_paths(self, name: str, value: Any) -> bool:
        previous, scope = self._bindings.get(name), self._tracer.scope
        if previous is None or scope.controls == self._controls:
            return False
        if previous.scope is scope:
            return previous.is_scoped
        return previous.is_scoped or repr(previous.value) != repr(value)

    def read(self, name: str, value: Any) -> Any:
        binding = self._bindings.get(name)
        if binding is None or binding.value is not value:
            return value
        if binding.is_scoped and not binding.scope.is_open:
            kind = binding.scope.kind
            raise error(
                f"`{name}` was bound on line {binding.line}, in a {kind.value} that has ended",
                "to carry a value out of a branch or a loop, make it with T.alloc_var before that"
                if kind is not ScopeKind.KERNEL and not isinstance(value, Buffer | Region)
                else f"bind it before the {kind.value}",
            )
        self._last_reads[name] = self._line
        return value

    def sample(self, value: Any) -> Any:
        """The value as it is now, before whatever is stored next."""
        if not isinstance(value, Expr) or (isinstance(value, Variable) and not value._is_named):
            return value
        ir = value._node
        return Expr(self._builder.sample(ir), ir if ir.is_load else value._place)

    def unpack(self, value: Any, count: int) -> Any:
        # A launch or a loop with one extent gives one index, which may be written as a tuple.
        values = (value,) if isinstance(value, Expr) else tuple(itertools.islice(value, MAX_PYTHON_TRIPS))
        if len(values) != count:
            raise error(f"there are {count} names here, but {len(values)} values for them")
        return values

    # Statements.

    def branch(self, condition: Any) -> _StaticBranch | _DeviceBranch:
        if _is_run_time(condition):
            return _DeviceBranch(self._tracer, condition._node)
        return _StaticBranch(bool(condition))

    def loop(self, trips: Any, has_else: bool) -> Iterator[Any]:
        if isinstance(trips, range):
            trips = serial(trips.start, trips.stop, trips.step)
        if isinstance(trips, DeviceLoop) and not self._builder.in_kernel():
            trips = trips.on_host()
        if isinstance(trips, DeviceLoop):
            return self._device_loop(trips.begin, has_else)
        if not isinstance(trips, Iterable):
            raise error(f"cannot loop over {describe(trips)}")
        return self._python_loop(trips)

    def repeat(self, test: Callable[[], Any], is_literal: bool, has_else: bool) -> Iterator[Any]:
        if not self._builder.in_kernel():
            return self._python_loop(iter(lambda: bool(self.static(test())), False))
        statements, first = self._aside(test)
        if statements or _is_run_time(first) or (is_literal and first):
            return self._device_loop(lambda builder: builder.begin_while(node(first), statements), has_else)
        later = iter(lambda: bool(self.static(test())), False)
        return self._python_loop(itertools.chain([True], later) if first else ())

    def _device_loop(self, begin: Callable[[_core.Builder], Any], has_else: bool) -> Iterator[Any]:
        if has_else:
            raise error("a loop that runs on the device cannot have an `else`")
        scope = self._tracer.push(ScopeKind.LOOP)
        indices = begin(self._builder)
        self._loops.append(_Loop(True, scope.controls))
        yield indices
        self._loops.pop()
        self._tracer.pop(scope)

    def _python_loop(self, trips: Iterable[Any]) -> Iterator[Any]:
        line = self._line
        self._loops.append(_Loop(False, self._tracer.scope.controls))
        for count, item in enumerate(trips):
            if count == MAX_PYTHON_TRIPS:
                raise error(
                    f"this loop runs while the kernel is traced, and has not ended after {count} trips",
                    "to loop on the device, use T.serial, or a condition on a variable from T.alloc_var",
                )
            yield item
            self.at(line)
        self._loops.pop()

    def leave(self, breaks: bool) -> bool:
        """`break` or `continue`. Returns whether Python's own loop is the one to leave."""
        loop = self._loops[-1]
        if loop.is_on_device:
            self._builder.jump(_core.Jump.BREAK if breaks else _core.Jump.CONTINUE)
            return False
        if loop.controls != self._tracer.scope.controls:
            raise error(
                "a loop over Python values is unrolled, so a run-time condition cannot leave it",
                "put the rest of the body under an `if`, or loop with T.serial",
            )
        if breaks:
            self._loops.pop()
        return True

    def finish(self, value: Any) -> Any:
        """`return`."""
        if self._tracer.scope.controls != self._controls:
            raise error(
                "`return` ends the tracing, so it cannot be inside a run-time branch or loop",
                "T.thread_return() ends a thread; a variable from T.alloc_var carries a result out",
            )
        return tuple(map(self.sample, value)) if type(value) is tuple else self.sample(value)

    def check(self, condition: Any, message: Callable[[], Any]) -> None:
        """`assert`."""
        if _is_run_time(condition):
            self._builder.require(condition._node, str(message()))
        elif not condition:
            raise AssertionError(message())

    def begin_try(self) -> tuple[int, int]:
        return self._builder.depth(), len(self._loops)

    def catch(self, depth: int, loops: int) -> None:
        """`except`, with what `begin_try` gave."""
        if self._builder.depth() != depth:
            raise error(
                "an exception that is raised while tracing cannot leave a run-time branch, loop or kernel",
                "catch it inside",
            )
        del self._loops[loops:]

    def refuse(self, message: str) -> None:
        raise error(message)

    # Expressions.

    def static(self, value: Any) -> Any:
        """A value that decides something for Python."""
        if _is_run_time(value):
            raise error(f"`{value}` is known only when the kernel runs, but here Python must decide on it now")
        return value

    def _aside(self, compute: Callable[[], Any]) -> tuple[_core.Statements, Any]:
        self._builder.begin_aside()
        value = compute()
        return self._builder.end_aside(), value

    def _lazy(self, condition: Expr, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        first, a = self._aside(then)
        second, b = self._aside(otherwise)
        x, y = (UNSET, UNSET) if a is None and b is None else node_pair(a, b)
        chosen = self._builder.choose(condition._node, first, x, second, y)
        return Expr(chosen) if chosen else None

    def _logical(self, op: Op, a: Expr, b: Callable[[], Any]) -> Expr:
        statements, value = self._aside(b)
        if not statements:
            return apply(op, a, value if isinstance(value, Expr) else bool(value))
        nothing, _ = self._aside(lambda: None)
        needs_b = a._node if op is Op.AND else Node.unary(Op.NOT, a._node)
        truth = apply(Op.AND, True, value)._node
        return Expr(self._builder.choose(needs_b, statements, truth, nothing, node(op is Op.OR)))

    def both(self, a: Any, b: Callable[[], Any]) -> Any:
        return self._logical(Op.AND, a, b) if _is_run_time(a) else a and b()

    def either(self, a: Any, b: Callable[[], Any]) -> Any:
        return self._logical(Op.OR, a, b) if _is_run_time(a) else a or b()

    def negate(self, a: Any) -> Any:
        return Expr(Node.unary(Op.NOT, a._node)) if _is_run_time(a) else not a

    def contains(self, item: Any, values: Any) -> Any:
        """`in`. Numbers are compared on the device if Python cannot compare them."""
        if not _is_searched_on_device(item, values):
            return item in values
        if isinstance(item, Expr) and any(map(item.same_as, values)):
            return True
        return functools.reduce(functools.partial(apply, Op.OR), (apply(Op.EQUAL, item, value) for value in values))

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if _is_run_time(condition):
            return self._lazy(condition, then, otherwise)
        return then() if condition else otherwise()

    def call_if_then_else(
        self, callee: Any, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], **keywords: Any
    ) -> Any:
        if callee is not if_then_else or keywords.keys() - {"dtype"}:
            return callee(condition, then(), otherwise(), **keywords)
        return self._lazy(Expr(node(condition)), then, otherwise)

    def call_range(self, callee: Any, *args: Any, **keywords: Any) -> Any:
        is_loop = callee is range and (keywords or any(map(_is_run_time, args)))
        return (serial if is_loop else callee)(*args, **keywords)
