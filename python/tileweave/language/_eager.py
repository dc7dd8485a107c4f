"""The eager style, in which one function is both the kernel and what the user calls.

It is traced twice. The first run stops once the arguments are annotated, having learned where each T.const appears in
a shape or a stride. The second has their values, read from the tensors of a call.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from .. import _core
from .._errors import CompileError
from ._dtypes import DType
from ._frame import Frame
from ._parameters import Tensor, declare_parameter, is_run_time_type, split_names
from ._program import PrimFunc, parameter_names, run, trace_annotated
from ._rewriter import last_name
from ._staged import Closure, StagedFunction
from ._tracer import Tracer, error, trace, tracer
from ._values import Buffer, Expr, Node, describe, nodes

__all__ = ["const", "empty", "prim_func"]


class Slot(NamedTuple):
    """A place in a tensor argument where a constant's value can be read."""

    parameter: str
    is_stride: bool
    axis: int
    rank: int
    packed_bits: int  # Of the declared type, if it is narrower than a byte and this slot counts packed units.

    def read(self, tensor: Any) -> int:
        shape = getattr(tensor, "shape", None)
        if shape is None or len(shape) != self.rank:
            found = describe(tensor) if shape is None else f"{len(shape)}"
            raise RuntimeError(f"`{self.parameter}` must be a tensor with {self.rank} axes, but got {found}")
        value: int = shape[self.axis]
        if self.is_stride:
            is_numpy = hasattr(tensor, "strides")
            value = tensor.strides[self.axis] // tensor.itemsize if is_numpy else tensor.stride(self.axis)
        return value * tensor.itemsize * 8 // self.packed_bits if self.packed_bits else value


def read_constants(slots: Mapping[str, Sequence[Slot]], arguments: Mapping[str, Any]) -> dict[str, int]:
    """The values that a call's tensors give."""
    values = {}
    for name, places in slots.items():
        for slot in places:
            tensor = arguments.get(slot.parameter)
            if tensor is not None:
                values[name] = int(slot.read(tensor))
                break
            if slot.parameter in arguments:
                values[name] = 0  # Only tensors that were left out have it, so far.
    return values


def live_closure(function: FunctionType) -> Closure:
    """An eager function runs when it is called, so it sees the variables around it as they are then."""
    closure = Closure(function)
    closure.cells = dict(zip(closure.cells, function.__closure__ or (), strict=True))
    return closure


class _SlotsFound(BaseException):
    """Ends the first run. Not an `Exception`, so that the user's handlers let it through."""


class Specialization:
    """What one run learns about the function's constants, arguments and outputs."""

    def __init__(self, values: Mapping[str, int] | None, annotations_to_come: int) -> None:
        self.values = values  # None in the first run.
        self.annotations_to_come = annotations_to_come
        self.symbols: dict[str, Node] = {}
        self.slots: dict[str, list[Slot]] = {}
        self.parameters: list[str | Buffer] = []  # In order of declaration: an argument's name, or an output.

    def constant(self, name: str, dtype: DType) -> Any:
        self.slots.setdefault(name, [])
        if self.values is None:
            return Expr(self.symbols.setdefault(name, Node.variable(name, dtype)))
        if name not in self.values:
            raise error(
                f"the value of the constant `{name}` is not known",
                f"use it, by itself, as a size or stride of an argument, or pass `{name}=...`",
            )
        return self.values[name]

    def declare(self, name: str, annotation: Any) -> Buffer | Expr:
        if name in self.parameters:
            raise error(f"`{name}` is annotated twice")
        self.parameters.append(name)
        if isinstance(annotation, Tensor):
            self._find_slots(name, annotation)
        return declare_parameter(tracer().builder, name, annotation)

    def _find_slots(self, parameter: str, tensor: Tensor) -> None:
        rank = len(tensor._shape)
        bits = tensor.dtype.bits * tensor.dtype.lanes
        for is_stride, sizes in ((False, tensor._shape), (True, tensor._strides)):
            for axis, size in enumerate(sizes):
                is_packed = bits < 8 and is_stride != (axis == rank - 1)
                for name in (name for name, symbol in self.symbols.items() if symbol.same_as(size)):
                    self.slots[name].append(Slot(parameter, is_stride, axis, rank, bits if is_packed else 0))

    def reach_kernel(self) -> None:
        if self.values is None:
            raise _SlotsFound


class _Undeclared:
    """A run-time argument before its annotation. All that can be asked of it is its `dtype`, and whether it is None."""

    def __init__(self, name: str, dtype: Any) -> None:
        self._name, self._dtype = name, dtype

    @property
    def dtype(self) -> DType:
        if self._dtype is None:
            raise error(
                f"the dtype of `{self._name}` is not known",
                f"pass a tensor for it, and write `{self._name}.dtype` here",
            )
        return DType(self._dtype)

    def __getattr__(self, attribute: str) -> Any:
        raise error(f"`{self._name}` has no `{attribute}` until it is annotated", "T.const names a size to be read")


class _EagerFrame(Frame):
    def declare(self, name: str, value: Any, annotation: Any) -> Any:
        state = _specialization("an annotation")
        declared = self.rebind(name, state.declare(name, annotation))
        state.annotations_to_come -= 1
        if state.annotations_to_come == 0:
            state.reach_kernel()
        return declared


class EagerFunction:
    def __init__(self, closure: Closure) -> None:
        self._staged = staged = StagedFunction(closure)
        self.names = parameter_names(staged.function)
        self._declared, self.typed = staged.declared, staged.typed
        self._annotations: dict[str, Any] = {}
        for name in self.names:
            # A postponed annotation that cannot be evaluated is one for type checkers, such as `torch.Tensor`.
            with contextlib.suppress(CompileError):
                annotation = staged.annotation(name, {})
                if is_run_time_type(annotation) and name not in staged.declared:
                    self._annotations[name] = annotation
        self.compile_time = [name for name in self.names if name not in (*self._annotations, *staged.declared)]

    def find_slots(self, arguments: Mapping[str, Any]) -> dict[str, list[Slot]]:
        state = Specialization(None, len(self._staged.declared))
        if self._staged.declared:
            with contextlib.suppress(_SlotsFound):
                self._trace(arguments, state)
        return state.slots

    def trace(self, arguments: Mapping[str, Any], constants: Mapping[str, int]) -> tuple[PrimFunc, list[str]]:
        """The function, and the names of the arguments that it takes."""
        state = Specialization(constants, 0)
        traced = self._trace(arguments, state)
        for name in constants.keys() - state.slots.keys():
            raise TypeError(f"{traced.__name__}() got an unexpected keyword argument {name!r}")
        return traced, [name for name in self.names if name in state.parameters]

    def scalar_type(self, name: str) -> DType | None:
        """That of a run-time parameter, going by its annotation; None for a tensor."""
        if name in self._annotations:
            annotation = self._annotations[name]
            return (
                annotation.dtype
                if isinstance(annotation, Expr)
                else annotation
                if isinstance(annotation, DType)
                else None
            )
        statements = (part for part in ast.walk(self._staged.definition) if isinstance(part, ast.AnnAssign))
        written = next(part.annotation for part in statements if getattr(part.target, "id", None) == name)
        dtype = _core.dtype_name(last_name(written) or "")
        return None if dtype is None else DType(dtype)

    def result_count(self) -> int:
        """How many tensors its last statement returns."""
        last = self._staged.definition.body[-1]
        returned = last.value if isinstance(last, ast.Return) else None
        return 0 if returned is None else len(returned.elts) if isinstance(returned, ast.Tuple | ast.List) else 1

    def traits(self, arguments: Mapping[str, Any]) -> list[Hashable]:
        """What a trace may depend on in the run-time arguments: which are None, and the dtypes that it reads."""
        left_out = [name for name in self._declared if arguments.get(name, self) is None]
        return [*left_out, *(self._dtype_of(name, arguments) for name in self.typed)]

    def _dtype_of(self, name: str, arguments: Mapping[str, Any]) -> Any:
        return getattr(arguments.get(name), "dtype", None) if name in self.typed else None

    def _before_annotation(self, name: str, arguments: Mapping[str, Any]) -> Any:
        is_known = name in self.compile_time or arguments.get(name, self) is None
        return arguments[name] if is_known else _Undeclared(name, self._dtype_of(name, arguments))

    def _trace(self, arguments: Mapping[str, Any], state: Specialization) -> PrimFunc:
        staged = self._staged

        def body(current: Tracer) -> PrimFunc:
            current.specialization = state
            state.parameters.clear()  # Of those that an earlier trace declared.
            values = {name: self._before_annotation(name, arguments) for name in self.names}
            for name, annotation in self._annotations.items():
                current.builder.set_location(staged.parameter_location(name))
                values[name] = state.declare(name, annotation)
            outputs = _returned_outputs(run(staged, _EagerFrame(current, staged), values), state)
            state.reach_kernel()
            inputs = [name for name in self.names if name in state.parameters]
            ordered: list[str | Buffer] = [*inputs, *outputs]
            current.builder.reorder_parameters([state.parameters.index(each) for each in ordered])
            return PrimFunc(current, list(range(len(inputs), len(state.parameters))))

        return trace(staged.function.__name__, staged.location(), body)


def prim_func(function: Callable[..., Any] | None = None) -> Any:
    """Traces `function`, whose parameters are annotated with tensor and scalar types, into a `PrimFunc`.

    As in the eager style, the annotations may stand in its body, and it may return what T.empty makes.
    """
    if function is None:
        return prim_func
    staged = StagedFunction(Closure(function))
    if staged.declared or "empty" in staged.function.__code__.co_names:
        eager = EagerFunction(Closure(function))
        if not eager.compile_time:
            traced = eager.trace({}, {})[0]
            traced._outputs = traced._outputs or None
            return traced
    return trace_annotated(staged)


def _returned_outputs(result: Any, state: Specialization) -> list[Buffer]:
    returned = [] if result is None else list(result) if isinstance(result, tuple | list) else [result]
    made = [each for each in state.parameters if isinstance(each, Buffer)]
    for position, value in enumerate(returned):
        if not isinstance(value, Buffer) or value not in made:
            raise error(f"only tensors made by T.empty can be returned, which `{value}` is not")
        if value in returned[:position]:
            raise error(f"`{value}` is returned twice")
    for output in made:
        if output not in returned:
            raise error(f"`{output}` is made by T.empty, so it must be returned", "T.alloc_global makes scratch memory")
    return returned


def _specialization(user: str) -> Specialization:
    state = tracer().specialization
    if not isinstance(state, Specialization):
        raise error(f"{user} belongs in a function decorated with tileweave.jit, not in a T.prim_func")
    return state


def const(names: str, dtype: Any = "int32") -> Any:
    """Sizes that are read from the arguments and compiled in. Several names give a tuple."""
    state = _specialization("T.const")
    values = tuple(state.constant(name, DType(dtype)) for name in split_names(names))
    return values[0] if len(values) == 1 else values


def empty(*shape: Any, dtype: Any = "float32") -> Buffer:
    """A new contiguous tensor, with undefined contents, that the function must return."""
    state = _specialization("T.empty")
    if len(shape) > 1 and (isinstance(shape[0], Sequence) or isinstance(shape[-1], str)):
        *sizes, dtype = shape
        shape = tuple(sizes)
    extents = nodes(shape[0] if len(shape) == 1 else shape)
    output = Buffer(tracer().builder.tensor("", extents, DType(dtype), []))
    state.parameters.append(output)
    return output
