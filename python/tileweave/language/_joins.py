"""Keeps Python's state right across run-time control flow.

The body of a branch or loop is traced once, whereas the device may run it never or often. So each scope logs the
places of Python's state that its body uses, with the values that they had before. Where the scope ends:

- A place that holds the same on every path is left alone.
- Any other gets an `Unmerged`. Most are temporaries, and are never read again. If one is, the next trace puts it in
  variables: they start before the scope, each path stores to them as it ends, and they are loaded after it.
- A place that a loop reads before it changes it gets variables at once, and each iteration starts by loading them.

What variables cannot hold, such as a buffer or the length of a list, has its loop unrolled, or else is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._errors import CompileError
from ._decisions import LoopForm, Merge, Path
from ._merges import Unmerged, Variables, ends_with_scope, example_of, is_same, resolved, types_of
from ._places import CONTENTS, UNBOUND, Place, keys_of, place_in
from ._tracer import Scope, ScopeKind, Tracer, error

MAX_UNROLLED_ITERATIONS = 256


class Entry(NamedTuple):
    place: Place
    path: Path
    value: Any  # Before the scope.
    line: int  # Of its first use.


class _Exit(NamedTuple):
    """The end of one path through the scope."""

    values: dict[Hashable, Any]
    written: set[Hashable]
    breaks: bool


class Join:
    """The log of one scope. All collections are by the identity of a place."""

    def __init__(self, tracer: Tracer, scope: Scope, outer: list[Join], locate: Callable[[int], None]) -> None:
        self._tracer, self._scope, self._open, self._locate = tracer, scope, outer, locate
        self.entries: dict[Hashable, Entry] = {}
        self.written: set[Hashable] = set()  # On every path to here.
        # What was first read from those that may still have held what the scope began with.
        self.exposed: dict[Hashable, Any] = {}
        self.store_lines: dict[Hashable, int] = {}
        self.containers: dict[int, tuple[Any, Path, int]] = {}  # Those that are used whole, and so may grow.
        self.walked: dict[int, Any] = {}  # The values whose places have been logged on this path.
        self._variables: dict[Hashable, tuple[Variables, Merge]] = {}
        self._exits: list[_Exit] = []
        self._has_else = False
        is_statement = scope.kind in (ScopeKind.BRANCH, ScopeKind.LOOP)
        self._has_variables = is_statement and scope.info.is_ordered and tracer.builder.in_kernel()

    def carry(self, place: Place, path: Path, merge: Merge, line: int) -> None:
        """Puts a place in variables. The builder has not yet opened the scope."""
        entry = self.entries[place.identity] = Entry(place, path, place.get(), line)
        initial = entry.value if merge.uses_entry else None
        self._variables[place.identity] = Variables(str(path[0]), merge.example, initial), merge

    def begin_iteration(self) -> None:
        for identity, (variables, merge) in self._variables.items():
            if merge.uses_entry:
                self.entries[identity].place.set(variables.load())

    def begin_else(self) -> None:
        self.end_path()
        self._restore()
        self.written, self._has_else = set(), True
        self.walked.clear()

    def cancel(self) -> None:
        self._open.pop()
        self._open[-1].written |= self.written

    def undo(self) -> None:
        """For the scope of a whole function: takes back what the trace did, so that the next starts alike."""
        self._log_growth()
        self._restore()

    def release(self) -> None:
        """For the scope of a whole function: takes each `Unmerged` out of what may outlive it."""
        self._log_growth()
        for entry in self.entries.values():
            if entry.place.key is not CONTENTS and isinstance(entry.place.get(), Unmerged):
                entry.place.set(entry.value)

    def end(self) -> None:
        scope = self._scope
        self.end_path()
        self._open.pop()
        is_skippable = self._is_skippable()
        if scope.kind is ScopeKind.BRANCH and not self._exits and not is_skippable and scope.parent:
            scope.parent.is_reached = False
        for identity, entry in self.entries.items():
            ends = [each.values.get(identity, entry.value) for each in self._exits]
            if identity in self._variables or any(end is not entry.value for end in ends):
                self._settle(entry, ends, is_skippable)
            elif entry.place.get() is not entry.value:
                entry.place.set(entry.value)  # Only a path that never gets here changed it.
        if self._exits and not is_skippable:
            self._open[-1].written |= set.intersection(*(each.written for each in self._exits))
        self._open[-1].walked.clear()

    def resume(self) -> None:
        for identity, (variables, _) in self._variables.items():
            self.entries[identity].place.set(variables.load())

    def _is_skippable(self) -> bool:
        """Whether the state of before the scope may reach its end untouched."""
        if self._scope.kind is ScopeKind.LOOP:
            return self._scope.jumps > 0 or not self._scope.info.trip_count
        return self._scope.kind is not ScopeKind.KERNEL and not self._has_else

    def _log_growth(self) -> None:
        for container, path, line in list(self.containers.values()):
            for key in keys_of(container):
                place = place_in(container, key)
                if place.identity not in self.entries:
                    self.entries[place.identity] = Entry(place, (*path, key), UNBOUND, line)
                    self.exposed[place.identity] = UNBOUND

    def end_path(self, breaks: bool = False) -> None:
        self._log_growth()
        if not self._tracer.scope.is_reached and self._scope.kind is not ScopeKind.KERNEL:
            return
        values = {identity: entry.place.get() for identity, entry in self.entries.items()}
        for identity, (variables, _) in self._variables.items():
            variables.store(values[identity])
        self._exits.append(_Exit(values, set(self.written), breaks))

    def _restore(self) -> None:
        for entry in self.entries.values():
            now = entry.place.get()
            if now is not entry.value and not (entry.place.key is CONTENTS and is_same(now, entry.value)):
                entry.place.set(entry.value)

    def _settle(self, entry: Entry, ends: list[Any], is_skippable: bool) -> None:
        """Decides what a place holds after the scope."""
        place, kind = entry.place, self._scope.kind
        known = self._variables.get(place.identity)
        if kind is ScopeKind.KERNEL and not place.is_variable:
            return
        if not known and all(is_same(end, entry.value) for end in ends):
            if place.key is not CONTENTS:
                place.set(entry.value)
            return
        if entry.value is UNBOUND and place.identity not in self.store_lines and callable(place.get()):
            return  # A helper has cached a macro, as it would have at any other time.
        is_carried = self._is_carried(entry, ends) or bool(known and known[1].uses_entry)
        uses_entry = is_skippable or is_carried or any(end is entry.value for end in ends)
        values = [entry.value, *ends] if uses_entry else ends
        merge = functools.partial(self._merge, entry, values, uses_entry)
        if known or is_carried or place.key is CONTENTS:
            self._locate(self.store_lines.get(place.identity, entry.line))
            merge()
        bound = [value for value in values if value is not UNBOUND or not place.is_variable] or [UNBOUND]
        if all(is_same(value, bound[0]) for value in bound) and not ends_with_scope(bound[0]):
            place.set(bound[0])
        elif place.key is not CONTENTS:
            place.set(Unmerged(merge))

    def _is_carried(self, entry: Entry, ends: list[Any]) -> bool:
        """Whether a later iteration may read what an earlier one left."""
        if self._scope.kind is not ScopeKind.LOOP or entry.place.identity not in self.exposed:
            return False
        left = [end for end, each in zip(ends, self._exits, strict=True) if not each.breaks]
        is_new = entry.value is UNBOUND and entry.place.is_variable
        assumed = self.exposed[entry.place.identity] if is_new else entry.value
        return not all(is_same(end, assumed) for end in left)

    def _merge(self, entry: Entry, values: list[Any], uses_entry: bool) -> Any:
        """Decides on variables for a place, and returns a value with which this trace can go on."""
        scope, decisions = self._scope, self._tracer.decisions
        is_loop = scope.kind is ScopeKind.LOOP
        trip_count = scope.info.trip_count if is_loop and not scope.jumps else None
        example = None
        if self._has_variables and entry.place.key is not CONTENTS:
            # With the type that it has been given so far, types only widen from trace to trace.
            known = self._variables.get(entry.place.identity)
            try:
                example = example_of([*map(resolved, values), *([known[1].example] if known else [])], is_loop)
            except CompileError:
                if trip_count is None or trip_count > MAX_UNROLLED_ITERATIONS:
                    raise
        if example is not None:
            decisions.merge(scope.key, entry.path, Merge(example, types_of(example), uses_entry))
            if decisions.is_revised or entry.place.identity in self._variables:
                return example
        if trip_count is not None and trip_count <= MAX_UNROLLED_ITERATIONS:
            decisions.set_form(scope.key, LoopForm.UNROLLED)
        raise self._merge_error(entry, values)

    def _merge_error(self, entry: Entry, values: list[Any]) -> CompileError:
        kind, name = self._scope.kind, entry.path[0]
        subject = f"`{name}`" if len(entry.path) == 1 else f"what `{name}` holds"
        line = self.store_lines.get(entry.place.identity, entry.line)
        if kind is ScopeKind.KERNEL:
            return error(f"{subject} was bound on line {line}, in a kernel that has ended", "bind it before the kernel")
        if not self._scope.info.is_ordered:
            return error(
                f"{subject} is changed on line {line}, in a T.Parallel loop, whose iterations have no order",
                "use another name in the loop, or accumulate in a reducer or with T.serial",
            )
        if entry.place.is_variable and any(value is UNBOUND for value in values):
            help = f"give it a value before the {kind.value}"
            return error(f"{subject} was bound on line {line}, in a {kind.value} that may not have run", help)
        help = "only numbers, and tuples of equally many, can change at run time"
        if kind is ScopeKind.LOOP:
            help += "; a loop over a Python list is unrolled, and can change anything"
        if not self._has_variables:
            help = "change it in an `if` statement or a loop inside T.Kernel"
        return error(f"{subject} is changed on line {line}, in a {kind.value} that runs on the device", help)
