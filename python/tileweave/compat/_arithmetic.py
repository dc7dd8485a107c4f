"""`tvm.arith`, as far as expressions are simplified while they are made."""

from __future__ import annotations

from typing import Any, NoReturn

from ..language._values import Expr, node
from ._buffers import prim_expr_equal


class Analyzer:
    """It knows constants, and that an expression equals itself. As in TVM, False means only that it found no proof."""

    def simplify(self, expr: Any, steps: int = 2) -> Expr:
        """Constants are folded. Compiling does the rest."""
        return Expr(node(expr))

    canonical_simplify = rewrite_simplify = simplify

    def can_prove(self, expr: Any, strength: object = None) -> bool:
        return bool(node(expr).value)

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        return prim_expr_equal(lhs, rhs)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"tileweave's Analyzer has no `{name}`: it only folds constants and compares expressions")
