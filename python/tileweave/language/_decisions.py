"""What one trace of a function learns for the next.

Some choices must be made before the code that decides them has run: that a number has to be a variable from before a
loop that changes it, or that a load has to happen before a store that overwrites it. The first trace chooses what is
cheapest. If that proves wrong, it revises its decisions, and the function is traced again.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import Any, NamedTuple

Path = tuple[Hashable, ...]
"""A name, then the keys and attributes that lead from it to a value."""


class Merge(NamedTuple):
    """A Python value that a run-time branch or loop changes, and that therefore lives in variables."""

    example: Any  # A run-time value of the right type, or a tuple of examples.
    types: Hashable  # The same, as something that Python can compare.
    uses_entry: bool  # Whether the value from before the branch or loop matters.


class LoopForm(enum.Enum):
    UNROLLED = enum.auto()  # Written for the device, but run by Python.
    ON_DEVICE = enum.auto()  # A `while` on Python values that Python cannot finish.


class Read(enum.Enum):
    VALUE = enum.auto()
    INDICES = enum.auto()


class Decisions:
    """The choices that carry over from one trace to the next."""

    def __init__(self) -> None:
        # By the key of a scope.
        self.merges: dict[Hashable, dict[Path, Merge]] = {}
        self.loop_forms: dict[Hashable, LoopForm] = {}
        self.samples: dict[int, set[Read]] = {}
        """What to read at once, by the number of the expression or region in order of creation."""
        self.uses_float64 = False
        """Whether arithmetic on Python floats is done in float64."""
        self.is_revised = False
        self._shifts_numbers = False

    def restart(self) -> None:
        if self._shifts_numbers:
            self.samples.clear()
        self.is_revised = self._shifts_numbers = False

    def merge(self, scope: Hashable, path: Path, merge: Merge) -> None:
        known = self.merges.setdefault(scope, {}).get(path)
        if known is None or known[1:] != merge[1:]:
            self.merges[scope][path] = merge
            self.is_revised = self._shifts_numbers = True

    def set_form(self, loop: Hashable, form: LoopForm) -> None:
        if loop not in self.loop_forms:
            self.loop_forms[loop] = form
            self.is_revised = self._shifts_numbers = True

    def sample(self, number: int, read: Read) -> None:
        self.samples.setdefault(number, set()).add(read)
        self.is_revised = True

    def use_float64(self) -> None:
        if not self.uses_float64:
            self.uses_float64 = self.is_revised = self._shifts_numbers = True
