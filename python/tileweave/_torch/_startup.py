"""Defines the operators as soon as the program imports torch."""

from __future__ import annotations

from typing import Any

from .._base import _torch_state
from .._base._imports import when_imported


def define_operators_with_torch() -> None:
    """Loading a saved program needs them before any kernel has been called."""
    when_imported("torch", _define)


def _define(torch: Any) -> None:
    if torch is not None:  # None in sys.modules forbids an import.
        from . import _operators  # noqa: F401

        _torch_state.set_imported(torch)
