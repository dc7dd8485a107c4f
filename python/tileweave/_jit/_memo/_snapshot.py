"""All the values that some functions can reach by the names that they mention, as they are at one moment.

Take `SCALE * config.scale`, with the argument `config`. Its snapshot has the state `{"f:SCALE": 2.0, "config": Config,
"config.scale": 1.0}`, by which snapshots are compared, and two guards, `globals.get("SCALE") is 2.0` and
`getattr(config, "scale") is 1.0`, which tell quickly that a new one would be the same.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from types import FunctionType

from ._guards import Guard, Reader, all_hold
from ._keys import argument_key
from ._origins import origin_of
from ._values import describe, is_array, is_constant
from ._walk import Mentions, Place, Walk


class Snapshot:
    """The values that `roots` reach and that `settings` give. The `ignored` places are left out.

    Installed packages are taken to stay as they are, except that of `function` and those that define macros.
    """

    def __init__(
        self,
        function: Callable[..., object],
        roots: Mapping[str, object],
        settings: Mapping[str, Reader],
        ignored: Container[Place] = (),
    ) -> None:
        mentions = Mentions()
        if isinstance(function := inspect.unwrap(function), FunctionType):
            mentions.packages.add(origin_of(function).package)
        while True:  # A function that is found late may mention more of an object that was found early.
            size = mentions.size()
            walk = Walk(mentions, ignored)
            walk.run(roots, settings)
            if mentions.size() == size:
                break
        self.state, self.guards, self._found = walk.state, walk.guards, walk.found
        self.ignore(())

    def ignore(self, places: Iterable[Place]) -> None:
        for place in places:
            if guard := self.guards.pop(place, None):
                self.state.pop(guard.path, None)
        self._are_same: Callable[[], bool] | None = None

    def holds(self) -> bool:
        """Whether nothing has changed. After False, a new snapshot may still have the same state."""
        if self._are_same is None:
            self._are_same = all_hold(self.guards.values())
        try:
            return self._are_same() or all(map(_is_equal, self.guards.values()))
        except Exception:
            return False

    def describe(self, with_arrays: bool = True) -> dict[str, str]:
        """The state as text that another process can compare with its own."""
        return {
            path: describe(value, is_composite or (is_array(value) and not with_arrays))
            for path, (value, is_composite) in self._found.items()
            if path in self.state
        }


def _is_equal(guard: Guard) -> bool:
    now = guard.read()
    if guard.is_summary:
        return bool(now == guard.value)
    return now is guard.value or (is_constant((now, guard.value)) and argument_key(now) == argument_key(guard.value))
