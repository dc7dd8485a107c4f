"""Which lane of a warp holds each element of the operands of `mma.sync`, and in which of its slots.

A *line* is a row of A or a column of B, and *depth* runs along K. One register of the warp holds a block of 8 lines by
16 bytes, with four lanes to a line. The blocks of A go down the lines first, and those of B along the depth first.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ... import language as T

Pair = tuple[Any, Any]

WARP_SIZE = 32


@dataclass(frozen=True)
class OperandTile:
    """The part of A or B that one step takes."""

    matrix: str
    bits: int
    lines: int = 16
    blocks: int = 2  # Along the depth.

    @property
    def per_word(self) -> int:
        return max(32 // self.bits, 1)

    @property
    def depth(self) -> int:
        return self.blocks * 4 * self.per_word

    @property
    def slots(self) -> int:
        return self.lines * self.depth // WARP_SIZE

    @property
    def words(self) -> int:
        return self.slots // self.per_word

    def corner_of(self, word: Any) -> Pair:
        """The first line and depth of a register's block."""
        groups = self.lines // 8
        group, block = (word % groups, word // groups) if self.matrix == "A" else divmod(word, self.blocks)
        return group * 8, block * 4 * self.per_word

    def element_of(self, lane: Any, slot: Any) -> Pair:
        line, depth = self.corner_of(slot // self.per_word)
        return line + lane // 4, depth + lane % 4 * self.per_word + slot % self.per_word

    def place_of(self, line: Any, depth: Any) -> Pair:
        group, block = line // 8, depth // (4 * self.per_word)
        word = block * (self.lines // 8) + group if self.matrix == "A" else group * self.blocks + block
        return line % 8 * 4 + depth // self.per_word % 4, word * self.per_word + depth % self.per_word

    def row_for_ldmatrix(self, lane: Any, k_is_last: bool, first_word: int = 0) -> Pair:
        """The line and depth at which the 16 bytes that a lane names start."""
        line, depth = self.corner_of(first_word + lane // 8 % self.words)
        return (line + lane % 8, depth) if k_is_last else (line, depth + lane % 8)


def result_of(lane: Any, slot: Any, rows: int = 16) -> Pair:
    """The row and column of an element of the accumulator."""
    block, column = slot // 2, lane % 4 * 2 + slot % 2
    return block % (rows // 8) * 8 + lane // 4, block // (rows // 8) * 8 + column


def place_of_result(row: Any, column: Any, rows: int = 16) -> Pair:
    return row % 8 * 4 + column % 8 // 2, (column // 8 * (rows // 8) + row // 8) * 2 + column % 2


def get_mma_micro_size(dtype: Any) -> tuple[int, int, int]:
    return 16, 16, 32 if T.dtype(dtype).bits == 8 else 16


def get_ldmatrix_offset(
    matrix: str, row_idx: Any, col_idx: Any, stride: Any, dtype: Any = "float16", transposed: bool = False
) -> Pair:
    """The row and column in shared memory that the lane `row_idx` gives to ldmatrix."""
    k_is_last = transposed == (matrix == "B")
    line, depth = OperandTile(matrix, T.dtype(dtype).bits).row_for_ldmatrix(row_idx, k_is_last)
    return (line, depth + col_idx) if k_is_last else (depth, line + col_idx)


def _swapped(function: Callable[[Any, Any], Pair]) -> Callable[[Any, Any], Pair]:
    return lambda i, j: function(j, i)


def _named_maps() -> dict[str, Callable[..., Pair]]:
    """TileLang has a name for the maps of each operand and width. "sr" has the lines first, and "rs" the depth."""
    maps: dict[str, Callable[..., Pair]] = dict.fromkeys(
        ("mma_32x8_to_shared_16x16_layout", "mma_store_32x8_to_shared_16x16_layout", "mma_store_index_map"), result_of
    )
    for tile in (OperandTile(matrix, bits) for matrix in "AB" for bits in (8, 16, 32)):
        letter, shared, lanes = tile.matrix.lower(), f"16x{tile.depth}", f"32x{tile.slots}"
        maps[f"shared_{shared}_to_mma_{letter}_{lanes}_layout"] = tile.place_of
        maps[f"shared_{shared}_to_mma_{lanes}_layout_sr_{letter}"] = tile.place_of
        maps[f"shared_{shared}_to_mma_{lanes}_layout_rs_{letter}"] = _swapped(tile.place_of)
        maps[f"mma_load_{letter}_{lanes}_to_shared_{shared}_layout"] = tile.element_of
    return maps


_MAPS = _named_maps()
globals().update(_MAPS)
__all__ = ["get_ldmatrix_offset", "get_mma_micro_size"]
__all__.extend(_MAPS)
