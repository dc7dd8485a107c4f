"""Makes a value that reads memory see what was there when Python created the value.

A load in the IR happens in the statement that uses it, which may come after a store: `old = (a[0], a[1])` is used by
`a[0] = old[1]` and then by `a[1] = old[0]`. So each use asks whether memory has changed since. If it has, the next
trace reads that value where it is made. All other loads stay in their expressions, where they can be vectorised.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .. import _core
from ._decisions import Read
from ._tracer import active_tracer


class Timestamp(NamedTuple):
    """When an expression or region was created."""

    number: int  # Among the values of its trace.
    time: int  # On the builder's clock.

    def check(self, ir: _core.Expr, read: Read) -> None:
        current = active_tracer()
        if current and current.builder.may_have_changed(ir, self.time):
            current.decisions.sample(self.number, read)

    def check_indices(self, place: _core.Operand) -> None:
        for index in (*place.origin, *place.extents):
            self.check(index, Read.INDICES)


def new_timestamp() -> tuple[Timestamp | None, Collection[Read]]:
    """The timestamp of a new value, and the reads that it must do at once."""
    current = active_tracer()
    if current is None:
        return None, ()
    current.values_made += 1
    return Timestamp(current.values_made, current.builder.now()), current.decisions.samples.get(current.values_made, ())
