"""Recognising an eager call that is like an earlier one, in a third of the time that naming its arguments takes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from .._base._target import rank_default, rank_key
from ..language._eager import EagerFunction, Slot
from ._memo import argument_key

Slots = Mapping[str, Sequence[Slot]]
Picker = Callable[[Sequence[Any]], Sequence[Any]]


class Known(NamedTuple):
    kernel: Any
    pick: Picker | None  # Its inputs, out of a call's values. None if it takes them all as they are.
    is_current: Callable[[], bool]


class Shortcut:
    """For the calls that give the same `names` in the same order, and whose constants are read from `slots`."""

    def __init__(self, eager: EagerFunction, names: Sequence[str], defaults: Mapping[str, Any], slots: Slots) -> None:
        self.slots = slots
        self.known: dict[Hashable, Known] = {}
        self.defaults = tuple(value for name, value in defaults.items() if name not in names)
        self.places = {name: place for place, name in enumerate(dict.fromkeys([*names, *defaults]))}
        self.key = self._compiled_key(eager)

    def picker(self, names: Sequence[str]) -> Picker | None:
        """A function of the values in their `places`, which gives those with these names."""
        places = [self.places[name] for name in names]
        if places == list(self.places.values()):
            return None
        return itemgetter(*places) if len(places) > 1 else lambda values: [values[place] for place in places]

    def _compiled_key(self, eager: EagerFunction) -> Callable[[Sequence[Any]], Hashable]:
        """A function of the values in their `places`, which gives all that chooses a kernel."""
        readers: list[Callable[[Any], int]] = []

        def size(slot: Slot) -> str:
            tensor = f"values[{self.places[slot.parameter]}]"
            readers.append(slot.read)
            is_plain = not slot.is_stride and not slot.packed_bits
            read = f"{tensor}.shape[{slot.axis}]" if is_plain else f"readers[{len(readers) - 1}]({tensor})"
            return f"({tensor}.ndim, {read}) if {tensor} is not None else "

        parts = [
            f"values[{place}] is None"
            if name in eager.names and name not in eager.compile_time
            else f"argument_key(values[{place}])"
            for name, place in self.places.items()
        ]
        parts += [f"getattr(values[{self.places[name]}], 'dtype', None)" for name in eager.typed if name in self.places]
        for places in self.slots.values():
            parts.append("".join(size(slot) for slot in places if slot.parameter in self.places) + "None")
        namespace = {"argument_key": argument_key, "rank_key": rank_key, "rank": rank_default, "readers": readers}
        key: Callable[[Sequence[Any]], Hashable] = eval(
            f"lambda values: (rank.target and rank_key(), {', '.join(parts)})", namespace
        )
        return key
