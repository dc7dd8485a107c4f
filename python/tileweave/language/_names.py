"""The names of a running body, and the log of what it does with them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from types import CellType, FunctionType, ModuleType
from typing import Any

from ._decisions import Path
from ._joins import Entry, Join
from ._merges import is_scalar, resolved
from ._places import CONTENTS, UNBOUND, Place, is_stream, keys_of, place_in
from ._tracer import LoopInfo, Scope, ScopeKind, Tracer, error
from ._values import Buffer, Expr, Region

_WITHOUT_PLACES = (int, float, str, bytes, range, type(None), Expr, Buffer, Region, ModuleType)


class Names:
    """Tells each open `Join` of one body about the places that the body reads and writes."""

    def __init__(self, tracer: Tracer, function: FunctionType, locate: Callable[[int], None]) -> None:
        self._tracer = tracer
        self._function = function
        self._locate = locate
        self._places: dict[str, Place] = {}
        self._foreign_keys: dict[int, tuple[Any, list[Hashable]]] = {}  # By the identity of their holder.
        self._found_empty: set[Hashable] = set()  # The places of other modules that have held None.
        self.line = 0
        # The first logs the whole run. The others are the scopes that this body has opened: for those of a macro's
        # caller, the macro is one more function that can reach places.
        self._joins: list[Join] = []
        self._joins.append(Join(tracer, Scope(ScopeKind.FUNCTION, None, None, 0, LoopInfo()), self._joins, locate))

    def adopt(self, variables: FunctionType) -> None:
        """`variables` has all the body's variables in its closure."""
        cells: tuple[CellType, ...] = variables.__closure__ or ()
        for name, cell in zip(variables.__code__.co_freevars, cells, strict=True):
            self._places[name] = Place(cell)
            if "__" in name:  # In a class, the source says `__x` for `_Class__x`.
                self._places.setdefault(re.sub(r"^_[^\W_]\w*?(?=__)", "", name), Place(cell))

    def place(self, name: str) -> Place:
        if name not in self._places:
            self._places[name] = Place(self._function.__globals__, name)
        return self._places[name]

    def listen_to(self, scope: Scope) -> Join:
        join = Join(self._tracer, scope, self._joins, self._locate)
        for path, merge in self._tracer.decisions.merges.get(scope.key, {}).items():
            place = self.place(str(path[0]))
            for length in range(1, len(path)):
                self._log(place, path[:length])
                join.entries.setdefault(place.identity, Entry(place, path[:length], place.get(), self.line))
                place = place_in(place.get(), path[length])
            self.load(place, path) if merge.uses_entry else self._log(place, path)
            join.carry(place, path, merge, self.line)
        self._joins.append(join)
        return join

    def undo(self) -> None:
        own = {*self._function.__code__.co_cellvars, *self._function.__code__.co_varnames}
        for entry in self._joins[0].entries.values():
            if entry.place.key is CONTENTS and is_stream(entry.place.holder) and entry.path[0] not in own:
                self._locate(entry.line)
                raise error(
                    f"this kernel must be traced again, but it has used up an iterator through `{entry.path[0]}`",
                    "make the iterator in the kernel, or use a list",
                )
        self._joins[0].undo()

    def release(self) -> None:
        """Leaves nothing of the tracer's own in what outlives the trace."""
        self._joins[0].release()

    def _logs_of_parts(self, name: Hashable) -> list[Join]:
        """The logs of the scopes that began with `name` holding its present object, innermost first, then the run's."""
        root = self.place(str(name))
        value = root.get()
        whole, *scopes = self._joins
        return [*(join for join in reversed(scopes) if join.entries[root.identity].value is value), whole]

    def _log(self, place: Place, path: Path) -> list[Join]:
        joins = self._joins[::-1] if len(path) == 1 else self._logs_of_parts(path[0])
        entry = Entry(place, path, place.get(), self.line)
        for join in joins:
            if place.identity not in join.entries:
                join.entries[place.identity] = entry
                if id(place.holder) in join.containers:
                    join.exposed[place.identity] = UNBOUND  # Its absence has been seen.
        return joins

    def load(self, place: Place, path: Path) -> Any:
        """Notes that the body reads a place, and gives its value."""
        value, innermost = place.get(), self._joins[-1]
        if place.identity not in innermost.written and place.identity not in innermost.exposed:
            for join in self._log(place, path):
                if place.identity in join.written:
                    break
                join.exposed.setdefault(place.identity, value)
        return resolved(value)

    def store(self, place: Place, path: Path) -> None:
        """Notes that the body is about to write a place."""
        for join in self._log(place, path):
            join.store_lines[place.identity] = self.line
        if place.is_variable:
            self._tracer.live_cells[id(place.holder)] = place.holder
        self._joins[-1].written.add(place.identity)
        self._joins[-1].walked.pop(id(place.holder), None)

    def reach(self, value: Any, path: Path) -> None:
        """Notes that `value` goes to code that may read and write all that it leads to.

        What a function of another module adds to that module's own tables and logs, or makes on first use, is a record
        of the tracing and no state of the kernel.
        """
        if isinstance(value, _WITHOUT_PLACES):
            return
        walked = self._joins[-1].walked
        pending = [(value, path, False)]
        while pending:
            value, path, is_foreign = pending.pop()
            if isinstance(value, _WITHOUT_PLACES) or id(value) in walked:
                continue
            walked[id(value)] = value
            for key in self._first_keys(value) if is_foreign else keys_of(value):
                place, inner = place_in(value, key), (*path, key)
                is_foreign_part = is_foreign or self._is_foreign(value, place)
                if not is_foreign_part or (key is not CONTENTS and not self._is_made_on_first_use(place)):
                    pending.append((self.load(place, inner), inner, is_foreign_part))
            if not is_foreign and not isinstance(value, tuple | FunctionType):
                for join in self._logs_of_parts(path[0]):
                    join.containers.setdefault(id(value), (value, path, self.line))

    def _is_made_on_first_use(self, place: Place) -> bool:
        value = place.get()
        if value is None:
            self._found_empty.add(place.identity)
        return place.identity in self._found_empty and not is_scalar(value)

    def _first_keys(self, holder: Any) -> list[Hashable]:
        """The keys that `holder` had when this body first reached it."""
        return self._foreign_keys.setdefault(id(holder), (holder, list(keys_of(holder))))[1]

    def _is_foreign(self, holder: Any, place: Place) -> bool:
        """Whether `place` is a global of another module than the body's."""
        return isinstance(holder, FunctionType) and holder.__globals__ is place.holder is not self._function.__globals__
