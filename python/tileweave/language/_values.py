"""The objects that stand for run-time values while a kernel is traced: expressions, buffers and regions."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .. import _core
from .._core import Op
from ._decisions import Read
from ._dtypes import DType
from ._powers import integer_power
from ._timestamps import new_timestamp
from ._tracer import NotIterableError, active_tracer, builder, error

Node = _core.Expr
UNSET = Node()
_Choice = TypeVar("_Choice")


def _integer(value: int) -> Node:
    if -(2**63) <= value < 2**63:
        return Node.integer(value)
    if 0 < value < 2**64:
        return Node.typed_integer("uint64", value - 2**64)
    raise error(f"the integer {value} does not fit in 64 bits")


def node(value: Any, beside: str = "int32") -> Node:
    """The IR for a number or a run-time value. `beside` is the type of the operand that it is promoted with."""
    if isinstance(value, Expr):
        return value._use(beside)
    if isinstance(value, bool):
        return Node.typed_integer("bool", int(value))
    if isinstance(value, int | numbers.Integral):
        return _integer(int(value))
    if isinstance(value, float | numbers.Real):
        return Node.literal(float(value), beside)
    if isinstance(value, Region):
        return builder().load_operand(operand(value))
    if isinstance(value, Buffer):
        raise error(f"the buffer `{value.name}` is used where one value is needed", "index it, in a T.Parallel loop")
    raise error(f"expected a number or a run-time value, but got {describe(value)}")


def nodes(values: Any) -> list[Node]:
    """The same for a shape, which may be a bare size."""
    return [node(value) for value in values] if isinstance(values, Sequence) else [node(values)]


def optional_node(value: Any, beside: str = "int32") -> Node:
    return UNSET if value is None else node(value, beside)


def _is_float(dtype: str) -> bool:
    return "float" in dtype


def is_run_time(value: Any) -> bool:
    """Whether it is a scalar or vector that only the device knows."""
    return isinstance(value, Expr) and value._node.value is None


def compute(build: Callable[..., Node], *operands: Any) -> Expr:
    """Calls `build` on the IR of `operands`. Python's own numbers among them take their type from the others."""
    if not any(isinstance(each, float | PythonFloat | IntegerPower) for each in operands):
        return Expr(build(*map(node, operands)))
    typed = [each.dtype for each in operands if isinstance(each, Expr | Region) and not isinstance(each, PythonFloat)]
    floats = sorted(filter(_is_float, typed), key=lambda dtype: dtype.bits)
    current = active_tracer()
    if floats or current is None or not any(isinstance(each, float | PythonFloat) for each in operands):
        return Expr(build(*(node(each, floats[-1] if floats else "int32") for each in operands)))
    result = build(*(node(each, "float64" if current.decisions.uses_float64 else "float32") for each in operands))
    return PythonFloat(result) if result.dtype in ("float32", "float64") else Expr(result)


def select(condition: Any, then: Any, otherwise: Any) -> Expr:
    current = active_tracer()
    return compute(
        functools.partial(current.builder.select if current else Node.select, node(condition)), then, otherwise
    )


def describe(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def static_int(value: Any, role: str) -> int:
    """`value`, which must be a compile-time integer of ordinary size."""
    known = value._node.value if isinstance(value, Expr) else value
    if not isinstance(known, numbers.Integral) or abs(int(known)) >= 2**31:
        raise error(f"{role} must be a compile-time 32-bit integer, not `{value}`")
    return int(known)


def choice(role: str, value: Any, choices: Mapping[Any, _Choice]) -> _Choice:
    """What `value` stands for among the spellings that an option has."""
    if not isinstance(value, str | int | None) or value not in choices:
        raise error(f"{role} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def apply(op: Op, a: Any, b: Any) -> Expr:
    if op is Op.DIV:
        a, b = (each._as_float() if isinstance(each, IntegerPower) else each for each in (a, b))
    return compute(functools.partial(Node.binary, op), a, b)


def call(function: str, *operands: Any) -> Expr:
    return compute(lambda *args: Node.call(function, list(args), _core.Rounding.NEAREST_EVEN), *operands)


def power(base: Any, exponent: Any) -> Expr:
    result = call("pow", base, exponent)
    if active_tracer() is None or result.dtype != "float32":
        return result
    x, y = node(base), node(exponent)
    if _is_float(x.dtype) or _is_float(y.dtype) or (isinstance(y.value, int) and y.value < 0):
        return result
    if isinstance(base, int) and x.dtype == "int32":
        x = Node.typed_integer("int64", base)
    elif x.dtype != y.dtype:
        x = node(convert(Expr(x), DType(Node.binary(Op.MUL, x, y).dtype)))
    return IntegerPower(builder().sample(x), builder().sample(y))


def _to_integer(rounding: str, value: Any) -> Any:
    """What Python's `round`, `math.floor` and their like give."""
    return convert(call(rounding, value), DType("int64")) if _is_float(value.dtype) else value


def _forward(op: Op) -> Callable[[Any, Any], Expr]:
    return lambda self, other: apply(op, self, other)


def _reflected(op: Op) -> Callable[[Any, Any], Expr]:
    return lambda self, other: apply(op, other, self)


class _Arithmetic:
    __slots__ = ()
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to the reflected operator.

    __add__, __radd__ = _forward(Op.ADD), _reflected(Op.ADD)
    __sub__, __rsub__ = _forward(Op.SUB), _reflected(Op.SUB)
    __mul__, __rmul__ = _forward(Op.MUL), _reflected(Op.MUL)
    __truediv__, __rtruediv__ = _forward(Op.DIV), _reflected(Op.DIV)
    __floordiv__, __rfloordiv__ = _forward(Op.FLOOR_DIV), _reflected(Op.FLOOR_DIV)
    __mod__, __rmod__ = _forward(Op.FLOOR_MOD), _reflected(Op.FLOOR_MOD)
    __and__, __rand__ = _forward(Op.BIT_AND), _reflected(Op.BIT_AND)
    __or__, __ror__ = _forward(Op.BIT_OR), _reflected(Op.BIT_OR)
    __xor__, __rxor__ = _forward(Op.BIT_XOR), _reflected(Op.BIT_XOR)
    __lshift__, __rlshift__ = _forward(Op.SHIFT_LEFT), _reflected(Op.SHIFT_LEFT)
    __rshift__, __rrshift__ = _forward(Op.SHIFT_RIGHT), _reflected(Op.SHIFT_RIGHT)
    __lt__, __gt__ = _forward(Op.LESS), _reflected(Op.LESS)
    __le__, __ge__ = _forward(Op.LESS_EQUAL), _reflected(Op.LESS_EQUAL)

    def __eq__(self, other: object) -> Any:
        return _compare(Op.EQUAL, self, other)

    def __ne__(self, other: object) -> Any:
        return _compare(Op.NOT_EQUAL, self, other)

    def __pow__(self, other: Any) -> Expr:
        return power(self, other)

    def __rpow__(self, other: Any) -> Expr:
        return power(other, self)

    def __divmod__(self, other: Any) -> tuple[Expr, Expr]:
        return apply(Op.FLOOR_DIV, self, other), apply(Op.FLOOR_MOD, self, other)

    def __rdivmod__(self, other: Any) -> tuple[Expr, Expr]:
        return apply(Op.FLOOR_DIV, other, self), apply(Op.FLOOR_MOD, other, self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __neg__(self) -> Expr:
        return compute(functools.partial(Node.unary, Op.NEG), self)

    def __pos__(self) -> Expr:
        return compute(lambda ir: ir, self)

    def __invert__(self) -> Expr:
        return Expr(Node.unary(Op.BIT_NOT, node(self)))

    def astype(self, dtype: Any) -> Expr:
        """The value converted to `dtype`."""
        return convert(self, DType(dtype))


class Expr(_Arithmetic):
    """A scalar or short vector that is known, unless it is a constant, only when the kernel runs."""

    __slots__ = ("_node", "_place", "_timestamp")

    def __init__(self, ir: Node, place: Node | None = None) -> None:
        self._node = ir
        # A name bound to `X[i, j]` holds the value read there, and still serves as the corner of a tile.
        self._place = place
        self._timestamp, reads = new_timestamp()
        if Read.VALUE in reads:
            self._node, self._place = builder().let("value", ir), self._element()
        if Read.INDICES in reads and (element := self._element()):
            self._place = builder().load_operand(builder().pinned(_core.Operand(element)))

    def _element(self) -> Node | None:
        """The load that this value came from."""
        return self._place or (self._node if self._node.is_load else None)

    def _use(self, beside: str) -> Node:
        if self._timestamp:
            self._timestamp.check(self._node, Read.VALUE)
        return self._node

    def _bound(self, bind: Callable[[Node], Node]) -> Expr:
        """The same value, held in what `bind` makes of its IR."""
        kind = PythonFloat if isinstance(self, PythonFloat) else Expr
        bound = kind(bind(Expr._use(self, self.dtype)), self._element())
        if self._place:
            bound._timestamp = self._timestamp  # Which is when the indices of the place were read.
        return bound

    def _evaluated(self) -> Expr:
        """The same value, for one use that the device reaches before whatever is traced next."""
        value = self._bound(lambda ir: ir)
        value._timestamp = None
        return value

    @property
    def dtype(self) -> DType:
        """The value's type."""
        return DType(self._node.dtype)

    @property
    def name(self) -> str:
        """A variable's name; of any other value, its text."""
        return str(self._node)

    @property
    def value(self) -> Any:
        """The Python number that a constant is."""
        known = self._node.value
        if known is None:
            raise AttributeError(f"`{self}` is not a constant, so it has no value yet")
        return known

    @property
    def buffer(self) -> Buffer:
        """The buffer that an element belongs to."""
        return Buffer(operand(self).buffer)

    @property
    def indices(self) -> list[Any]:
        """The subscripts of the element that this value loads."""
        return [size(index) for index in operand(self).origin]

    def _constant(self, purpose: str, help: str) -> Any:
        known = self._node.value
        if known is None:
            raise error(f"`{self}` is known only when the kernel runs, but Python needs {purpose} now", help)
        return known

    def __bool__(self) -> bool:
        help = "use T.if_then_else, T.min and T.max, or decorate this function with T.macro"
        return bool(self._constant("to test it", help))

    def __index__(self) -> int:
        help = "index a buffer from T.alloc_local instead of a list, or loop over a Python list or tuple"
        return operator.index(self._constant("an integer", help))

    def __int__(self) -> int:
        return int(self._constant("an integer", "T.int32(...) converts on the device"))

    def __float__(self) -> float:
        return float(self._constant("a number", "use T.float32(...) and the math functions of T"))

    def __round__(self) -> Any:
        return _to_integer("nearbyint", self)

    def __floor__(self) -> Any:
        return _to_integer("floor", self)

    def __ceil__(self) -> Any:
        return _to_integer("ceil", self)

    def __trunc__(self) -> Any:
        return _to_integer("trunc", self)

    def __hash__(self) -> int:
        if self._node.value is None and active_tracer() is None:
            return hash(self._node.digest)
        help = "keep run-time values in a list; a kernel or a T.macro can look one up in a dict or set of numbers"
        return hash(self._constant("to hash it", help))

    def same_as(self, other: object) -> bool:
        """Whether the two are the same expression."""
        return isinstance(other, Expr) and self._node.same_as(other._node)

    def __getitem__(self, lane: Any) -> Expr:
        if self.dtype.lanes == 1:
            raise error(f"`{self}` is one value, so it has no subscripts")
        return Expr(node(self).lane(static_int(lane, "a lane")))

    def __iter__(self) -> Iterator[Any]:
        raise NotIterableError(f"`{self}` is one value, so it is not iterable and cannot be unpacked")

    def __repr__(self) -> str:
        return str(self._node)


class PythonFloat(Expr):
    """A run-time value that is made of Python floats and integers, as `0.1 if c else 0.2` is.

    Like a literal, it is a float32 unless it is promoted with a float64. If one is, the next trace computes them all
    in float64.
    """

    __slots__ = ()

    @property
    def dtype(self) -> DType:
        return DType("float32")

    def _use(self, beside: str) -> Node:
        ir, current = super()._use(beside), active_tracer()
        if current and beside.startswith("float64"):
            current.decisions.use_float64()
        elif current and current.decisions.uses_float64:
            return Node.convert("float32", ir, _core.CastMode.DEFAULT, UNSET)
        return ir


class IntegerPower(Expr):
    """An integer to a run-time power. It is exact as an integer, and may be a fraction when promoted to a float."""

    __slots__ = ("_base", "_exponent")

    def __init__(self, base: Node, exponent: Node) -> None:
        super().__init__(integer_power(base, exponent))
        self._base, self._exponent = base, exponent

    def _as_float(self, dtype: str = "float32") -> Expr:
        exponent = Expr(self._exponent)
        nearly = call("pow", convert(Expr(self._base), DType(dtype)), exponent)
        return select(exponent < 0, nearly, call("nearbyint", nearly))

    def _use(self, beside: str) -> Node:
        if _is_float(beside):
            return node(self._as_float("float64" if beside.startswith("float64") else "float32"))
        message = "an integer to a negative power is not an integer: make the base a float"
        builder().require(Node.binary(Op.LESS_EQUAL, node(0), self._exponent), message)
        return self._node

    def _bound(self, bind: Callable[[Node], Node]) -> Expr:
        return self

    def _evaluated(self) -> Expr:
        return Expr(node(self))


class _Comparison(Expr):
    """`==` or `!=`. Plain Python may test it for sizes, as it does to compare shapes.

    It is told that two different expressions are unequal, and each call is checked for that.
    """

    __slots__ = ("_is_equality", "_sides")
    _is_equality: bool
    _sides: tuple[Node, Node]

    def __bool__(self) -> bool:
        (left, right), current = self._sides, active_tracer()
        if left.same_as(right) and not _is_float(left.dtype) and not left.reads_memory:
            return self._is_equality
        if self._node.value is not None or (current and not current.builder.is_known_at_launch(self._node)):
            return super().__bool__()
        if current:
            message = f"plain Python took `{left}` to differ from `{right}`; in a T.macro, the device compares them"
            current.builder.require(Node.binary(Op.NOT_EQUAL, left, right), message)
        return not self._is_equality


def _compare(op: Op, a: _Arithmetic, b: object) -> Any:
    if not isinstance(b, _Arithmetic | numbers.Real):
        return NotImplemented

    def build(left: Node, right: Node) -> Node:
        sides.extend((left, right))
        return Node.binary(op, left, right)

    sides: list[Node] = []
    result = _Comparison(node(compute(build, a, b)))
    result._sides, result._is_equality = (sides[0], sides[1]), op is Op.EQUAL
    return result


class Variable(Expr):
    """A mutable scalar: what T.alloc_var makes, or what a T.Ref parameter refers to. Using it reads it."""

    __slots__ = ("_is_named",)

    def __init__(self, load: Node, is_named: bool = False) -> None:
        self._node, self._place, self._timestamp = load, None, None
        self._is_named = is_named

    def named(self, name: str) -> Variable:
        builder().name(operand(self).buffer, name)
        self._is_named = True
        return self

    def _check_subscript(self, index: Any) -> None:
        if index != () and not (isinstance(index, int) and index == 0):
            raise error(f"`{self}` is one value, so its only subscript is 0")

    def __getitem__(self, index: Any) -> Expr:
        if self.dtype.lanes > 1:
            return super().__getitem__(index)
        self._check_subscript(index)
        return Expr(self._node)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._check_subscript(index)
        assign(self, value)


class VariableValue(Expr):
    """What a variable held when it was mentioned. Code that is given one can still store to the variable."""

    __slots__ = ("variable",)

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable._node)
        self.variable = variable

    def __getitem__(self, index: Any) -> Expr:
        return self.variable[index] if self.dtype.lanes == 1 else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.variable[index] = value


class Size(int):
    """A size that is known at compile time. It is an int that can also stand where an expression is inspected."""

    __slots__ = ()

    @property
    def value(self) -> int:
        return int(self)

    @property
    def dtype(self) -> DType:
        return DType(node(self).dtype)

    def astype(self, dtype: Any) -> Expr:
        return convert(self, DType(dtype))


def size(ir: Node) -> Any:
    known = ir.value
    return Size(known) if type(known) is int else Expr(ir)


_SCOPE_NAMES = {
    _core.Scope.GLOBAL: "global",
    _core.Scope.SHARED: "shared.dyn",
    _core.Scope.FRAGMENT: "local.fragment",
    _core.Scope.LOCAL: "local",
}


def _subscript(index: Any) -> _core.Subscript:
    if isinstance(index, slice):
        return _core.Subscript(optional_node(index.start), optional_node(index.stop), optional_node(index.step))
    return _core.Subscript(node(index))


class Buffer:
    """A tensor, or a tile on the chip. Subscripts give an element, or a region if any is a slice."""

    __slots__ = ("_buffer",)

    def __init__(self, ir: _core.Buffer) -> None:
        self._buffer = ir

    @property
    def name(self) -> str:
        return self._buffer.name

    @property
    def dtype(self) -> DType:
        return DType(self._buffer.dtype)

    @property
    def shape(self) -> list[Any]:
        return [size(extent) for extent in self._buffer.shape]

    @property
    def strides(self) -> list[Any]:
        """In elements; empty unless the buffer is global."""
        return [size(stride) for stride in self._buffer.strides]

    @property
    def data(self) -> Expr:
        """The address of the first element."""
        return DataPointer(self)

    def scope(self) -> str:
        current = active_tracer()
        if current is not None and current.is_in_tensor_memory(self._buffer):
            return "shared.tmem"
        return _SCOPE_NAMES[self._buffer.scope]

    def access_ptr(self, access_type: Any = "r", ptr_type: str = "handle", offset: Any = 0, extent: Any = None) -> Expr:
        """The address of the element that is `offset` from the first, in row-major order."""
        return Expr(builder().address(operand(self), node(offset)))

    def __getitem__(self, key: Any) -> Any:
        indices = key if isinstance(key, tuple | list) else (key,)
        slices = [index for index in indices if isinstance(index, slice)]
        if not slices:
            return Expr(builder().element(self._buffer, [node(index) for index in indices]))
        subscripts = [_subscript(index) for index in indices]
        if any(index.step is not None for index in slices):
            return Expr(builder().vector_load(self._buffer, subscripts))
        return Region(builder().slice(self._buffer, subscripts))

    def __setitem__(self, key: Any, value: Any) -> None:
        subscripts = [_subscript(index) for index in (key if isinstance(key, tuple | list) else (key,))]
        builder().store(self._buffer, subscripts, node(value, self._buffer.dtype))

    def _refuse_use_as_value(self, *_: Any) -> Any:
        return node(self)

    def __iter__(self) -> Iterator[Any]:
        raise NotIterableError(f"the buffer `{self}` is not iterable: loop over its indices")

    __bool__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_use_as_value
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _refuse_use_as_value
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse_use_as_value

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr | numbers.Real):
            self._refuse_use_as_value()
        return isinstance(other, Buffer) and self._buffer.serial == other._buffer.serial

    def __hash__(self) -> int:
        return self._buffer.serial

    def __repr__(self) -> str:
        return self.name


class DataPointer(Expr):
    """The address of a buffer's storage. A tensor made from it is a view of that buffer."""

    __slots__ = ("owner",)

    def __init__(self, owner: Buffer) -> None:
        super().__init__(owner.access_ptr()._node)
        self.owner = owner


class Span(NamedTuple):
    min: Any
    extent: Any


class Region(_Arithmetic):
    """A box within a buffer. As a value, it is the vector of its elements."""

    __slots__ = ("_operand", "_timestamp")

    def __init__(self, ir: _core.Operand) -> None:
        self._timestamp, reads = new_timestamp()
        self._operand = builder().pinned(ir) if Read.INDICES in reads else ir

    @property
    def buffer(self) -> Buffer:
        return Buffer(self._operand.buffer)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def region(self) -> list[Span]:
        spans = zip(self._operand.origin, self._operand.extents, strict=True)
        return [Span(size(start), size(extent)) for start, extent in spans]

    def __getitem__(self, key: Any) -> Any:
        raise error(f"the slice `{self}` cannot be indexed again", f"index `{self.buffer}` itself")

    def __bool__(self) -> bool:
        raise error(f"the slice `{self}` is used as a condition", "T.any_of and T.all_of test its elements")

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return str(self._operand)


def operand(value: Any) -> _core.Operand:
    """The IR for a buffer, a region or an element."""
    if isinstance(value, Buffer):
        return _core.Operand(value._buffer)
    if not isinstance(value, Expr | Region):
        raise error(f"expected a buffer, a slice or an element, but got {describe(value)}")
    place = value._operand if isinstance(value, Region) else _core.Operand(value._place or value._node)
    if value._timestamp:
        value._timestamp.check_indices(place)
    return place


def whole_buffer(value: Any, role: str) -> _core.Buffer:
    if not isinstance(value, Buffer):
        raise error(f"{role} must be a whole buffer, not {describe(value)}")
    return value._buffer


def assign(target: Expr | Region, value: Any) -> None:
    place = operand(target)
    builder().store_operand(place, node(value, place.buffer.dtype))


def convert(value: Any, dtype: DType, mode: _core.CastMode = _core.CastMode.DEFAULT, random_bits: Any = None) -> Expr:
    return Expr(Node.convert(dtype, node(value, dtype), mode, optional_node(random_bits)))


def construct(dtype: DType, values: Sequence[Any]) -> Expr:
    """What calling a type does."""
    if not values:
        current = active_tracer()
        return Expr(current.builder.fresh(dtype) if current else Node.variable("size", dtype))
    if len(values) > 1:
        return Expr(Node.pack(dtype, [node(value, dtype) for value in values]))
    is_spelled_out = isinstance(values[0], str) and values[0] in ("inf", "-inf", "nan")
    return convert(float(values[0]) if is_spelled_out else values[0], dtype)
