"""The shapes and strides of a call's results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ._signature import DynamicSize, Signature, Size

Layout = tuple[Sequence[int], Sequence[int]]

_MOST_REMEMBERED = 256


def symbols_of(sizes: Sequence[Size]) -> set[int]:
    return {symbol for size in sizes if isinstance(size, DynamicSize) for symbol in size._symbols}


def _deciding_inputs(signature: Signature) -> list[tuple[int, bool]] | None:
    """The inputs that directly determine the layouts, as (position, is a tensor). None if there is no such set."""
    wanted = symbols_of([size for result in signature.results for size in result.shape + result.strides])
    deciding = []
    for position, entry in enumerate(signature.inputs):
        given = {entry.symbol}
        if entry.is_required_tensor and entry.packing == 1:
            given = symbols_of([size for size in entry.shape if isinstance(size, DynamicSize) and size._is_symbol])
        if given & wanted:
            deciding.append((position, entry.kind == "tensor"))
            wanted -= given
    return None if wanted else deciding


class ResultLayouts:
    """Asks the launcher, and remembers its answers. The launcher checks the results again when it gets them."""

    def __init__(self, signature: Signature, ask: Callable[..., Sequence[int]]) -> None:
        self._ranks = [len(result.shape) for result in signature.results]
        self._deciding = _deciding_inputs(signature)
        self._ask = ask
        self._remembered: dict[Hashable, list[Layout]] = {}

    def of(self, inputs: Sequence[Any]) -> list[Layout]:
        key = self._key(inputs)
        layouts = self._remembered.get(key)
        if layouts is None:
            layouts = self._split(self._ask(*inputs))
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            if key is not None:
                self._remembered[key] = layouts
        return layouts

    def _key(self, inputs: Sequence[Any]) -> Hashable:
        if self._deciding is None:
            return None
        try:
            return tuple(
                [inputs[i].shape if is_tensor else operator.index(inputs[i]) for i, is_tensor in self._deciding]
            )
        except (AttributeError, TypeError):
            return None

    def _split(self, numbers: Sequence[int]) -> list[Layout]:
        layouts: list[Layout] = []
        for rank in self._ranks:
            layouts.append((numbers[:rank], numbers[rank : 2 * rank]))
            numbers = numbers[2 * rank :]
        return layouts
