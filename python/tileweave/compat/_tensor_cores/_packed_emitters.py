"""Emitters for operands that have been rearranged or packed beforehand."""

from __future__ import annotations

import enum
from typing import Any

from ...language._values import Buffer
from ._emitter import TensorCoreIntrinEmitter, set_registers
from ._places import OperandTile


class TransformKind(enum.IntEnum):
    """How an operand lies in shared memory. All but the first are matrices of tiles, with four axes."""

    NonTransform = 0
    InterWarpTransform = 1
    IntraWarpTransform = 2  # A tile's 16-byte rows are in the order of the lanes that name them to ldmatrix.
    LDMatrixTransform = 3  # A tile has each lane's elements together, so it needs no ldmatrix.


class TensorCoreIntrinEmitterWithLadderTransform(TensorCoreIntrinEmitter):
    def __init__(self, *args: Any, transform_kind_a: int = 0, transform_kind_b: int = 0, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.transform_kind_a, self.transform_kind_b = TransformKind(transform_kind_a), TransformKind(transform_kind_b)

    def _load(
        self, tile: OperandTile, to: Buffer, number: int, source: Any, k_is_last: bool, corner: Any, lane: Any
    ) -> None:
        kind = self.transform_kind_a if tile.matrix == "A" else self.transform_kind_b
        if kind is TransformKind.NonTransform:
            return super()._load(tile, to, number, source, k_is_last, corner, lane)
        order = 1 if k_is_last else -1
        outer = (corner[0] // tile.lines, corner[1] // tile.depth)[::order]

        def in_order(position: Any) -> Any:
            return source[(*outer, *divmod(position, source.shape[-1]))]

        def in_place(line: Any, depth: Any) -> Any:
            return source[(*outer, *(line, depth)[::order])]

        if kind is TransformKind.LDMatrixTransform:
            slots = tile.slots // (self.num_elems_per_byte if tile.matrix == "B" else 1)
            set_registers(to, number * slots, [in_order(lane * slots + slot) for slot in range(slots)])
        elif kind is TransformKind.IntraWarpTransform:
            self._load_rows(tile, to, number * tile.slots, in_order(lane * tile.slots), k_is_last)
        else:
            self._fetch(tile, to, number, in_place, k_is_last, lane)


class INT4TensorCoreIntrinEmitter(TensorCoreIntrinEmitter):
    """Each int8 of the operands holds two int4s."""

    def _instructions(self, a: Buffer, b: Buffer, c: Buffer, i: Any, j: Any, step: Any) -> list[tuple[Any, ...]]:
        form = self.accum_dtype, "m16n8k64", "row", "col", "int4", "int4"
        return [(*form, *arguments[len(form) :]) for arguments in super()._instructions(a, b, c, i, j, step)]


class INT4TensorCoreIntrinEmitterWithLadderTransform(
    INT4TensorCoreIntrinEmitter, TensorCoreIntrinEmitterWithLadderTransform
):
    pass
