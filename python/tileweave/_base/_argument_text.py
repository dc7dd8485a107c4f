"""The plain values that a kernel was made with, as text for reports."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

_LONGEST = 40


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return len(value) < _LONGEST and all(type(item) in (int, float, bool, str) for item in value)
    is_small = type(value) is not int or value.bit_length() <= 128
    return (value is None or isinstance(value, (int, float, str)) or type(value).__name__ == "dtype") and is_small


def as_text(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value)[:_LONGEST] for name, value in arguments.items() if _is_plain(value)}


def closure_as_text(function: Any) -> dict[str, str]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is still empty.
            values[name] = cell.cell_contents
    return as_text(values)
