"""Layouts that the user chooses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from .._core import IndexMap
from ._tracer import builder, error, tracer
from ._values import Buffer, Expr, Node, describe, nodes, size, static_int, whole_buffer

__all__ = ["Fragment", "Layout", "PartialFragment", "annotate_layout"]

IndexFunction = Callable[..., Any]


def _indices(count: int) -> list[Expr]:
    return [Expr(Node.variable(f"i{axis}", "int32")) for axis in range(count)]


class Layout:
    """Where each element of a buffer is stored: `forward_fn(*indices)` gives its physical indices.

    For a tile of tensor memory, those are the lane and the column.
    """

    def __init__(self, shape: Any, forward_fn: IndexFunction) -> None:
        extents = nodes(shape)
        indices = _indices(len(extents))
        self._map = IndexMap.make(nodes(indices), extents, nodes(forward_fn(*indices)))
        self._is_hint = False

    @classmethod
    def _standard(cls, index_map: IndexMap) -> Layout:
        """One of the usual layouts, which the compiler may replace with its own choice where no one could tell."""
        layout = cls.__new__(cls)
        layout._map, layout._is_hint = index_map, True
        return layout

    def get_input_shape(self) -> list[Any]:
        """The shape of the buffer that is laid out."""
        return [size(extent) for extent in self._map.shape]

    def get_output_shape(self) -> list[Any]:
        """The shape of the storage that the indices are mapped into."""
        return [size(extent) for extent in self._map.output_shape()]

    def __call__(self, *indices: Any) -> list[Any]:
        if len(indices) != len(self._map.shape):
            raise error(f"the layout takes {len(self._map.shape)} indices, not {len(indices)}")
        return [size(index) for index in self._map.apply(nodes(indices))]

    def __repr__(self) -> str:
        return f"Layout({self._map})"


class Fragment:
    """Which thread holds each element of a fragment, or runs each iteration of a T.Parallel loop.

    `forward_fn(*indices)` gives the thread and the slot in it; or `forward_thread_fn` gives the thread, and
    `forward_index_fn`, if present, the slot. With `replicate` above 1, the function that gives the thread also gets
    the number of the copy.
    """

    def __init__(
        self,
        shape: Any,
        forward_fn: IndexFunction | None = None,
        forward_thread_fn: IndexFunction | None = None,
        replicate: int = 1,
        forward_index_fn: IndexFunction | None = None,
    ) -> None:
        copies = static_int(replicate, "`replicate`")
        extents = [*nodes(shape), *nodes(copies)]
        indices = _indices(len(extents))
        arguments = indices if copies > 1 else indices[:-1]
        if forward_fn is not None:
            thread, slot = forward_fn(*arguments)
            self._slot: Callable[[], Any] = lambda: slot
        elif forward_thread_fn is not None:
            thread = forward_thread_fn(*arguments)
            self._slot = lambda: forward_index_fn(*indices[:-1]) if forward_index_fn else ()
        else:
            raise error("T.Fragment needs `forward_fn` or `forward_thread_fn`")
        self._indices = nodes(indices)
        self._map = IndexMap.make(self._indices, extents, nodes(thread))

    @functools.cached_property
    def _places(self) -> IndexMap:
        """With the slot too, if one is given. Only a matrix instruction can tell in which slot an element is."""
        indices, extents, slot = self._indices, self._map.shape, nodes(self._slot())
        flat_slot = [IndexMap.make(indices, extents, slot).offset(indices)] if slot else []
        return IndexMap.make(indices, extents, self._map.apply(indices) + flat_slot)

    def get_input_shape(self) -> list[Any]:
        """The shape of the tile that is spread over the threads."""
        return [size(extent) for extent in self._map.shape[:-1]]

    def __repr__(self) -> str:
        return f"Fragment({self._map})"


class PartialFragment(Fragment):
    """The layout of a reducer's partial results. It is a hint, which changes nothing."""

    def __init__(
        self,
        shape: Any,
        forward_fn: IndexFunction | None = None,
        forward_thread_fn: IndexFunction | None = None,
        replicate: int = 1,
        forward_index_fn: IndexFunction | None = None,
        combine: int | None = None,
    ) -> None:
        super().__init__(shape, forward_fn, forward_thread_fn, replicate, forward_index_fn)
        self.combine_size = static_int(replicate if combine is None else combine, "`combine`")
        if self.combine_size < 1 or replicate % self.combine_size != 0:
            raise error(f"`combine` must divide `replicate`, which is {replicate}, but is {combine}")


def thread_map(layout: Any) -> IndexMap | None:
    if layout is not None and not isinstance(layout, Fragment):
        raise error(f"`loop_layout` must be a T.Fragment, not {describe(layout)}")
    return None if layout is None else layout._map


def annotate_layout(layouts: Mapping[Buffer, Layout | Fragment | IndexFunction]) -> None:
    """Fixes the layouts of these buffers for the whole kernel. What an index means does not change."""
    for buffer, given in layouts.items():
        target = whole_buffer(buffer, "a key")
        if isinstance(given, PartialFragment):
            continue
        in_tensor_memory = tracer().is_in_tensor_memory(target)
        if isinstance(given, Fragment) and in_tensor_memory:
            raise error(
                f"`{buffer}` is in tensor memory, so it takes a T.Layout of lanes and columns, not a T.Fragment"
            )
        if isinstance(given, Fragment):
            builder().set_fragment_layout(target, given._map)
            if given.get_input_shape() == buffer.shape:
                tracer().register_layouts[target.serial] = given
        elif callable(given):
            layout = given if isinstance(given, Layout) else Layout(buffer.shape, given)
            if not in_tensor_memory:
                builder().set_memory_layout(target, layout._map, layout._is_hint)
            elif not layout._is_hint:
                builder().set_tensor_memory_layout(target, layout._map)
        else:
            raise error(f"the layout of `{buffer}` must be a T.Layout or a T.Fragment, not {describe(given)}")
