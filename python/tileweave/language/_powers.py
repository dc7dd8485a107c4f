"""Exact powers of integers."""

from __future__ import annotations

from .. import _core
from .._core import Op
from ._tracer import builder

Node = _core.Expr


def integer_power(base: Node, exponent: Node) -> Node:
    """`base ** exponent` in the type of `base`, or 1 if `exponent` is negative. Neither operand reads memory."""
    target, zero, one = builder(), Node.integer(0), Node.integer(1)
    if base.value == 2:
        return Node.binary(Op.SHIFT_LEFT, Node.typed_integer(base.dtype, 1), _as_count(exponent))
    result, square, bits = (target.variable(x.dtype, y) for x, y in ((base, one), (base, base), (exponent, exponent)))

    def update(variable: Node, op: Op, operand: Node, condition: Node) -> None:
        target.store_operand(
            _core.Operand(variable), Node.select(condition, Node.binary(op, variable, operand), variable)
        )

    depth, has_bits = target.depth(), Node.binary(Op.LESS, zero, bits)
    target.begin_aside()
    target.begin_while(has_bits, target.end_aside())
    update(result, Op.MUL, square, Node.binary(Op.BIT_AND, bits, one))
    update(bits, Op.SHIFT_RIGHT, one, Node.typed_integer("bool", 1))
    update(square, Op.MUL, square, has_bits)  # A square that is not needed might overflow.
    target.end_to(depth)
    return target.sample(result)


def _as_count(exponent: Node) -> Node:
    return Node.convert("int32", Node.binary(Op.MAX, exponent, Node.integer(0)), _core.CastMode.DEFAULT, Node())
