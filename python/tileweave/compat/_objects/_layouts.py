"""Building one layout from another, and looking into them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _core
from ... import language as T
from ...language._values import Buffer, nodes, size
from ._extension import added_to_base


def flattened(indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    return sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices))


def points(shape: Sequence[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, shape)))


def _reindexing(shape: Sequence[int], own: Sequence[int]) -> Callable[[Sequence[Any]], Any]:
    """From an element's indices under `shape` to those under `own`."""
    if math.prod(shape) != math.prod(own):
        raise ValueError(f"a layout of shape {own} cannot take the shape {list(shape)}")
    return lambda at: T.index_to_coordinates(flattened(at, shape), own)


def place_in(fragment: T.Fragment, indices: Sequence[Any], copy: Any = 0) -> tuple[Any, Any]:
    """The thread and the slot of one copy of an element."""
    arguments = nodes([*indices, copy])
    thread, *slot = fragment._places.apply(arguments)
    return size(thread), size(slot[0] if slot else _core.register_in(fragment._places, arguments))


@added_to_base
class _LayoutMembers(T.Layout):
    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        """The physical indices of an element."""
        return self(*indices)

    def expand(self, leading_shape: Any) -> T.Layout:
        """The same layout for each index of some new first axes."""
        leading = [leading_shape] if isinstance(leading_shape, int) else list(leading_shape)
        count = len(leading)
        return T.Layout([*leading, *self.get_input_shape()], lambda *at: [*at[:count], *self(*at[count:])])

    def repeat(self, dim: int, factor: int) -> T.Layout:
        """`factor` copies side by side along the axis `dim`, which are stored one after another."""
        shape = self.get_input_shape()
        extent, shape[dim] = shape[dim], shape[dim] * factor

        def place(*indices: Any) -> list[Any]:
            inner = list(indices)
            copy, inner[dim] = divmod(indices[dim], extent)
            return [copy, *self(*inner)]

        return T.Layout(shape, place)

    def reshape(self, shape: Sequence[int]) -> T.Layout:
        """The layout of the same elements, in row-major order, under another shape."""
        before = _reindexing(shape, self.get_input_shape())
        return T.Layout(shape, lambda *at: self(*before(at)))

    def is_equal(self, other: T.Layout) -> bool:
        """Whether every element has the same physical indices in both."""
        shape = self.get_input_shape()
        return shape == other.get_input_shape() and all(self(*at) == other(*at) for at in points(shape))


@added_to_base
class _FragmentMembers(T.Fragment):
    @property
    def replicate_size(self) -> int:
        """How many threads hold each element."""
        return int(size(self._map.shape[-1]))

    def get_thread_size(self) -> int:
        """How many threads it spans."""
        return int(size(self._map.output_shape()[0]))

    def get_output_shape(self) -> list[int]:
        """The slots of each thread."""
        slots = self._places.output_shape()[1:]
        elements = math.prod(self.get_input_shape()) * self.replicate_size
        return [size(slots[0]) if slots else T.ceildiv(elements, self.get_thread_size())]

    def map_forward_thread(self, indices: Sequence[Any]) -> list[Any]:
        """The thread that holds the first copy of an element."""
        return [size(self._map.apply(nodes([*indices, 0]))[0])]

    def map_forward_index(self, indices: Sequence[Any]) -> list[Any]:
        """The slot of an element in its thread."""
        return [place_in(self, indices)[1]]

    def repeat(self, repeats: Sequence[int], repeat_on_thread: bool = False, lower_dim_first: bool = True) -> Any:
        """So many tiles along each axis, on further threads or else in further slots, numbered from the last axis."""
        shape, order = self.get_input_shape(), 1 if lower_dim_first else -1
        threads, (slots,) = self.get_thread_size(), self.get_output_shape()

        def place(*arguments: Any) -> tuple[Any, Any]:
            tiles, inner = zip(*map(divmod, arguments, shape), strict=True)
            thread, slot = place_in(self, inner, *arguments[len(shape) :])
            number = flattened(tiles[::order], repeats[::order])
            return (number * threads + thread, slot) if repeat_on_thread else (thread, number * slots + slot)

        extents = [extent * count for extent, count in zip(shape, repeats, strict=True)]
        return T.Fragment(extents, place, replicate=self.replicate_size)

    def reshape(self, shape: Sequence[int]) -> Any:
        """The places of the same elements, in row-major order, under another shape."""
        before, rank = _reindexing(shape, self.get_input_shape()), len(shape)
        return T.Fragment(
            shape, lambda *at: place_in(self, before(at[:rank]), *at[rank:]), replicate=self.replicate_size
        )

    def replicate(self, replicate: int) -> Any:
        """So many copies of it all, on further threads."""
        shape, copies = self.get_input_shape(), self.replicate_size

        def place(*arguments: Any) -> tuple[Any, Any]:
            further, copy = divmod(sum(arguments[len(shape) :]), copies)
            thread, slot = place_in(self, arguments[: len(shape)], copy)
            return further * self.get_thread_size() + thread, slot

        return T.Fragment(shape, place, replicate=copies * replicate)


def make_gemm_fragment_8x8() -> T.Fragment:
    return T.Fragment((8, 8), lambda i, j: (i * 4 + j // 2, j % 2))


def make_gemm_fragment_8x8_transposed() -> T.Fragment:
    return T.Fragment((8, 8), lambda i, j: (j * 4 + i // 2, i % 2))


def make_fully_replicated_layout_fragment(buffer: Buffer, threads: int) -> T.Fragment:
    shape = buffer.shape
    return T.Fragment(shape, lambda *at: (sum(at[len(shape) :]), flattened(at[: len(shape)], shape)), replicate=threads)


def make_fully_replicated_partial_fragment(shape: Sequence[int], thread_extent: int) -> T.PartialFragment:
    return T.PartialFragment(shape, forward_thread_fn=lambda *at: sum(at[len(shape) :]), replicate=thread_extent)
