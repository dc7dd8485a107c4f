"""Integer helpers for choosing sizes."""

from __future__ import annotations

from typing import Any

from .language._math import ceildiv
from .language._values import Expr

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    if isinstance(a, Expr) or isinstance(b, Expr):
        return ceildiv(a, b)
    return a // b + (a % b != 0)


def next_power_of_2(x: int) -> int:
    """The least power of two that is not below `x`."""
    return 1 << max(int(x) - 1, 0).bit_length()
