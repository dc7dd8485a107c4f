"""A table whose entries hold for one state of what a function reads."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._guards import Guard, Reader
from ._snapshot import Snapshot
from ._walk import MEMBERS, Place

_V = TypeVar("_V")

_STATES_PER_KEY = 16

# For each place that a run of any memo's function has changed, what stands for the value that it left there.
_left_by_runs: dict[Place, Hashable] = {}


@dataclass
class _Entry(Generic[_V]):
    snapshot: Snapshot
    value: _V


class Memo(Generic[_V]):
    """A value for each key and each state of what `function`, `roots`, `settings` and the key's arguments reach.

    Values start as `new()` gives them, and the owner fills them in while it is `running` its function. What the
    function keeps for itself, such as a counter or a log, is no part of the state. With `ignores_writes`, neither is
    anything else that it changes.
    """

    def __init__(
        self,
        new: Callable[[], _V],
        function: Callable[..., object],
        roots: Mapping[str, object],
        settings: Mapping[str, Reader],
        ignores_writes: bool = False,
    ) -> None:
        self._new, self._function, self._ignores_writes = new, function, ignores_writes
        self._roots, self._settings = {"function": function, **roots}, settings
        self._entries: dict[Hashable, list[_Entry[_V]]] = {}  # The one used last comes first.
        self._ignored: dict[Place, object] = {}  # With the object, so that no other gets its identity.
        self._lock = threading.RLock()

    def latest(self, key: Hashable) -> _V | None:
        """The value that `find` gave last, if nothing has changed since. This is quick."""
        entries = self._entries.get(key)
        if entries is not None and (entry := entries[0]).snapshot.holds():
            return entry.value
        return None

    def quick_test(self, key: Hashable, value: _V) -> Callable[[], bool] | None:
        """A test that passes only while `value` is the one for `key`."""
        return next((entry.snapshot.holds for entry in self._entries.get(key, ()) if entry.value is value), None)

    def find(self, key: Hashable, arguments: Mapping[str, object]) -> _V:
        with self._lock:
            now, entries = self._snapshot(arguments), self._entries.get(key, [])
            value = next((entry.value for entry in entries if entry.snapshot.state == now.state), None)
            value = self._new() if value is None else value
            self._put_first(key, _Entry(now, value))
            return value

    def values(self) -> list[_V]:
        with self._lock:
            return [entry.value for entries in self._entries.values() for entry in entries]

    def watch(self, arguments: Mapping[str, object]) -> Callable[[], bool]:
        """A test of whether the state is the present one."""
        then = self._snapshot(arguments)
        return lambda: then.holds() or self._snapshot(arguments).state == then.state

    @contextlib.contextmanager
    def running(self, key: Hashable, value: _V, arguments: Mapping[str, object]) -> Iterator[None]:
        """Files `value` under the state that the `with` block leaves."""
        before = self._snapshot(arguments)
        try:
            yield
        finally:
            with self._lock:
                after = before if before.holds() else self._after_changes(before, arguments)
                self._put_first(key, _Entry(after, value))

    def _snapshot(self, arguments: Mapping[str, object]) -> Snapshot:
        named = {f"{name}=" if name in self._roots else name: value for name, value in arguments.items()}
        return Snapshot(self._function, {**self._roots, **named}, self._settings, self._ignored)

    def _put_first(self, key: Hashable, entry: _Entry[_V]) -> None:
        others = [other for other in self._entries.get(key, []) if other.value is not entry.value]
        self._entries[key] = [entry, *others][:_STATES_PER_KEY]

    def _after_changes(self, before: Snapshot, arguments: Mapping[str, object]) -> Snapshot:
        after, own = self._snapshot(arguments), {}
        for place in before.guards.keys() & after.guards.keys():
            old, new = before.guards[place], after.guards[place]
            if before.state.get(old.path) == after.state.get(new.path) and (
                not old.is_summary or old.value == new.value
            ):
                continue
            changes_again = place in _left_by_runs and _left_by_runs[place] == _mark(old)
            if self._ignores_writes or changes_again or _accumulates(place, old, new):
                own[place] = new.owner
            _left_by_runs[place] = _mark(new)
        if not own:
            return after
        self._ignored |= own
        for entries in self._entries.values():
            for entry in entries:
                entry.snapshot.ignore(own)
        return self._snapshot(arguments)


def _mark(guard: Guard) -> Hashable:
    return hash(guard.value) if guard.is_summary else id(guard.value)


def _accumulates(place: Place, old: Guard, new: Guard) -> bool:
    """Any other change may be a default filled in or a size rounded, which the user can still replace."""
    if place[1] == MEMBERS:
        return len(new.value) > len(old.value)
    return type(old.value) is type(new.value) is int and new.value == old.value + 1
