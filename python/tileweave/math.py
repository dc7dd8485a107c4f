"""Integer helpers for choosing sizes."""

from __future__ import annotations

from typing import Any

__all__ = ["cdiv", "next_power_of_2"]


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    """The least power of two that is not below `x`."""
    return 1 << max(int(x) - 1, 0).bit_length()
