"""Loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import _core
from .._core import LoopKind
from ._layouts import thread_map
from ._math import ceildiv
from ._tracer import LoopInfo, Scope, ScopeKind, builder, error, tracer
from ._values import Expr, Node, choice, node, nodes, static_int

__all__ = [
    "Else",
    "If",
    "Parallel",
    "Persistent",
    "Pipelined",
    "Serial",
    "Then",
    "Unroll",
    "Vectorized",
    "WarpSpecialize",
    "grid",
    "launch_thread",
    "loop_break",
    "parallel",
    "serial",
    "thread_binding",
    "thread_return",
    "unroll",
    "vectorized",
    "ws",
]

Annotations = Mapping[str, Any] | None


class DeviceLoop:
    """What a `for` statement in a kernel loops over."""

    def __init__(
        self, begin: Callable[[_core.Builder], Any], info: LoopInfo | None = None, values: range | None = None
    ) -> None:
        self.begin = begin
        self.info = info or LoopInfo()
        self.values = values
        """The values of the index, if they are known at compile time, so that Python could run the loop instead."""

    def __iter__(self) -> Iterator[Any]:
        raise error(
            "this loop runs on the device, so it needs a `for` statement in a kernel or a macro",
            "decorate this function with T.macro",
        )

    __reversed__ = __iter__


def one_or_all(indices: Sequence[Node]) -> Any:
    return Expr(indices[0]) if len(indices) == 1 else [Expr(index) for index in indices]


def _sequential(kind: LoopKind, start: Any, stop: Any, step: Any, stages: int = 0, unroll: int = 0) -> DeviceLoop:
    first, end = (node(0), node(start)) if stop is None else (node(start), node(stop))
    by = node(1 if step is None else step)
    bounds: list[Any] = [first.value, end.value, by.value]
    values = range(*bounds) if all(type(bound) is int for bound in bounds) and by.value else None
    trip_count = None if values is None else max(ceildiv(values.stop - values.start, values.step), 0)
    return DeviceLoop(lambda b: Expr(b.begin_loop(first, end, by, kind, stages, unroll)), LoopInfo(trip_count), values)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Annotations = None) -> DeviceLoop:
    """A sequential loop, with the arguments of `range`."""
    return _sequential(LoopKind.SERIAL, start, stop, step)


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Annotations = None,
) -> DeviceLoop:
    """A sequential loop that is unrolled, wholly or by `unroll_factor`."""
    if explicit and unroll_factor is not None:
        raise error("T.unroll takes `explicit` or `unroll_factor`, not both")
    factor = (annotations or {}).get("pragma_unroll_factor", unroll_factor)
    return _sequential(LoopKind.UNROLLED, start, stop, step, unroll=static_int(factor or 0, "unroll_factor"))


def vectorized(start: Any, stop: Any = None, *, annotations: Annotations = None) -> DeviceLoop:
    """A sequential loop that uses vector accesses where its iterations are independent."""
    return _sequential(LoopKind.VECTORIZED, start, stop, None)


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Sequence[int] | None = None,
    stage: Sequence[int] | None = None,
    sync: Any = None,
    group: Any = None,
    annotations: Annotations = None,
) -> DeviceLoop:
    """A sequential loop whose loads from global memory run ahead of their use.

    `num_stages` is a hint. The compiler makes its own schedule; of a manual one it takes only the depth.
    """
    stages = static_int(num_stages or 0, "num_stages")
    if stages == 0 and stage:
        stages = max(static_int(each, "a stage") for each in stage) + 1
    return _sequential(LoopKind.PIPELINED, start, stop, None, stages=stages)


def grid(*extents: Any) -> DeviceLoop:
    """Nested sequential loops, the last index fastest."""
    zero, one = node(0), node(1)
    stops = nodes(extents)
    return DeviceLoop(lambda b: one_or_all([b.begin_loop(zero, stop, one, LoopKind.SERIAL, 0, 0) for stop in stops]))


def Parallel(
    *extents: Any,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    prefer_async: bool | None = None,
    annotations: Annotations = None,
) -> DeviceLoop:
    """Unordered iterations, spread over the active threads. The simulator reports a race between threads."""
    width = static_int((annotations or {}).get("coalesced_width", coalesced_width) or 0, "coalesced_width")
    sizes, owners = nodes(extents), thread_map((annotations or {}).get("parallel_loop_layout", loop_layout))

    def begin(target: _core.Builder) -> Any:
        indices = target.begin_parallel(sizes, width)
        if owners is not None:
            target.set_loop_layout(indices, owners)
        return one_or_all(indices)

    return DeviceLoop(begin, LoopInfo(is_ordered=False))


def Persistent(
    domain: Sequence[Any],
    wave_size: Any,
    index: Any,
    group_size: Any = 8,
    num_stages: int = 0,
    *,
    annotations: Annotations = None,
) -> DeviceLoop:
    """The tiles of `domain` that fall to worker `index` of `wave_size`, in panels of `group_size` columns.

    `num_stages` is as in T.Pipelined.
    """
    operands = nodes(domain), node(wave_size), node(index), node(group_size), static_int(num_stages or 0, "num_stages")
    return DeviceLoop(lambda b: one_or_all(b.begin_persistent(*operands)))


def loop_break() -> None:
    """Leaves the innermost loop on the device."""
    if not any(body.break_on_device() for body in reversed(tracer().namespaces)):
        raise error("T.loop_break is not inside a loop")


def thread_return() -> None:
    """Ends the calling thread."""
    tracer().jump(_core.Jump.RETURN)


class Block:
    """A `with` block that is a scope of the kernel."""

    def __init__(self, kind: ScopeKind, begin: Callable[[_core.Builder], Any]) -> None:
        self._kind = kind
        self._begin = begin

    def __enter__(self) -> Any:
        self._scope = tracer().push(self._kind)
        return self._begin(builder())

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            tracer().pop(self._scope)


_HARDWARE_AXES = {
    f"{level}.{letter}": (level == "threadIdx", axis)
    for level in ("threadIdx", "blockIdx")
    for axis, letter in enumerate("xyz")
}


class HardwareLoop(DeviceLoop, Block):
    """A thread or block index: as a loop, as a `with` block, or assigned to a name for the rest of the block."""

    def __init__(self, name: str, start: Any, stop: Any) -> None:
        self._axis = choice("the name of a hardware index", name, _HARDWARE_AXES)
        self._start, self._extent = start, node(stop - start)
        DeviceLoop.__init__(self, self.enter)
        Block.__init__(self, ScopeKind.BRANCH, self.enter)

    def enter(self, target: _core.Builder) -> Any:
        return Expr(target.begin_hardware_loop(*self._axis, self._extent)) + self._start


def thread_binding(start: Any, stop: Any = None, thread: str = "", *, annotations: Annotations = None) -> HardwareLoop:
    """The hardware index `thread`, such as "threadIdx.x"."""
    if isinstance(stop, str):
        stop, thread = None, stop
    return HardwareLoop(thread, 0, start) if stop is None else HardwareLoop(thread, start, stop)


def launch_thread(thread: str, extent: Any) -> HardwareLoop:
    """The hardware index `thread`, such as "threadIdx.x"."""
    return HardwareLoop(thread, 0, extent)


def ws(*groups: int) -> Block:
    """A block that only these groups of 128 threads run. -1 alone stands for all of them."""
    numbers = [static_int(group, "a warp group") for group in groups]
    return Block(ScopeKind.BRANCH, lambda b: b.begin_warp_groups(numbers))


class If:
    """A run-time branch, spelled out: `with T.If(c):` holds a `with T.Then():` and perhaps a `with T.Else():`."""

    def __init__(self, condition: Any) -> None:
        self._condition = node(condition)

    def __enter__(self) -> None:
        tracer().push(ScopeKind.BRANCH)
        builder().begin_if(self._condition)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            tracer().pop(tracer().scope)


class Then:
    """The arm of a T.If that runs when its condition holds."""

    def __enter__(self) -> None:
        if self._enclosing_branch().is_else:
            raise error("T.Then must come before T.Else")

    def __exit__(self, *_: object) -> None:
        pass

    def _enclosing_branch(self) -> Scope:
        if tracer().scope.kind is not ScopeKind.BRANCH:
            raise error(f"T.{type(self).__name__} must be directly inside T.If")
        return tracer().scope


class Else(Then):
    """The arm of a T.If that runs when its condition does not hold."""

    def __enter__(self) -> None:
        tracer().switch_to_else(self._enclosing_branch())


Serial = serial
Unroll = unroll
Vectorized = vectorized
WarpSpecialize = ws
parallel = Parallel
