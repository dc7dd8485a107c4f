"""The tilings that fit a GPU, fastest first by a rough model of it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ... import _core
from ... import language as T
from ...math import cdiv, next_power_of_2

_WARP = 32
_VECTOR_BYTES = 16
_SPARE_REGISTERS = 48  # For addresses and operands, beside the accumulator.


class Rasterization:
    """An order of the blocks."""


class NoRasterization(Rasterization):
    pass


@dataclass
class Rasterization2DRow(Rasterization):
    panel_width: int = 4


class Rasterization2DColumn(Rasterization2DRow):
    pass


@dataclass
class Hint:
    """The tile of a block, of a warp, or its threads along each axis; and the step along each reduced axis."""

    block: list[int] = field(default_factory=list)
    warp: list[int] = field(default_factory=list)
    thread: list[int] = field(default_factory=list)
    rstep: list[int] = field(default_factory=list)
    reduce_thread: list[int] = field(default_factory=list)
    use_tc: bool = False
    use_async: bool = False
    pipeline_stage: int = 1
    rasterization_plan: Rasterization = field(default_factory=NoRasterization)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "rasterization_plan": self.rasterization_plan}


@dataclass(frozen=True)
class Product:
    """`count` products of m x k by k x n. With `second_n`, each tile of one is multiplied again, as in attention."""

    m: int
    n: int
    k: int
    dtype: Any
    count: int = 1
    second_n: int = 0


def _sizes(extent: int, least: int, most: int) -> list[int]:
    """The powers of two that are not needlessly large."""
    return [1 << n for n in range(least.bit_length() - 1, min(max(next_power_of_2(extent), least), most).bit_length())]


def _warp_grids(gpu: _core.Architecture, rows: int, columns: int) -> Iterator[tuple[int, int]]:
    for down, across in ((4, 1), (8, 1), (4, 2)) if gpu.has.wgmma and rows >= 64 else ((2, 2), (4, 2), (2, 4), (1, 4)):
        if rows % (16 * down) == 0 and columns % (8 * across) == 0:
            yield down, across


def _product_seconds(gpu: _core.Architecture, product: Product, hint: Hint) -> float:
    """Infinite if it does not fit. An SM's blocks share its tensor cores and its path to L2, and hide latencies."""
    (rows, columns), (warp_rows, warp_columns), (depth,) = hint.block, hint.warp, hint.rstep
    peaks, size = gpu.peaks, T.dtype(product.dtype).bits / 8
    threads = rows * columns // (warp_rows * warp_columns) * _WARP
    if product.second_n:  # The rows stay, and each step brings both right-hand operands.
        kept, loaded = rows * product.k * size, columns * (product.k + product.second_n) * size
        blocks, steps, depth = cdiv(product.m, rows), cdiv(product.n, columns), product.k + product.second_n
    else:
        kept, loaded = 0, (rows + columns) * depth * size
        blocks, steps = cdiv(product.m, rows) * cdiv(product.n, columns), cdiv(product.k, depth)
    registers = rows * (columns + product.second_n) // threads + _SPARE_REGISTERS
    shared = math.ceil(kept + loaded * hint.pipeline_stage)
    if shared > gpu.limits.shared_bytes or registers > gpu.limits.registers_at_launch(threads, 1):
        return math.inf
    per_sm: int = cdiv(blocks * product.count, peaks.multiprocessors)
    together = min(per_sm, gpu.limits.resident_blocks(threads, registers, shared))
    on_wgmma = gpu.has.wgmma and rows >= 64
    rate = gpu.product_flops_per_second(product.dtype) / peaks.multiprocessors
    rate *= peaks.mma_sync_share if gpu.has.wgmma and not on_wgmma else 1
    teams, team_rows = (threads // 128, 4 * warp_rows) if on_wgmma else (threads // _WARP, warp_rows)
    step: float = max(
        2 * rows * columns * depth / rate,
        loaded / (peaks.l2_gb_per_second_per_sm * 1e9),
        teams * (team_rows + warp_columns) * depth * size / (peaks.shared_gb_per_second_per_sm * 1e9),
        peaks.load_seconds / (hint.pipeline_stage * together),
    )
    return float(per_sm * (steps * (step + peaks.barrier_seconds / together) + 2 * peaks.load_seconds / together))


def product_hints(gpu: _core.Architecture, product: Product) -> list[Hint]:
    per_step = 256 // T.dtype(product.dtype).bits  # What one instruction takes.
    depths = [product.k] if product.second_n else _sizes(product.k, per_step, 8 * per_step)
    outgrows_l2 = (product.m + product.n) * product.k * T.dtype(product.dtype).bytes > gpu.peaks.l2_bytes
    hints = [
        Hint(
            block=[rows, columns],
            warp=[rows // down, columns // across],
            rstep=[depth],
            use_tc=True,
            use_async=True,
            pipeline_stage=stages,
            rasterization_plan=Rasterization2DColumn(gpu.block_panel) if outgrows_l2 else NoRasterization(),
        )
        for rows, columns, depth, stages in itertools.product(
            _sizes(product.m, 16, 256), _sizes(product.n, 32, 256), depths, range(2, gpu.usual_stages + 2)
        )
        for down, across in _warp_grids(gpu, rows, columns)
    ]
    timed = [(_product_seconds(gpu, product, hint), hint) for hint in hints]
    return [hint for seconds, hint in sorted(timed, key=lambda pair: pair[0]) if seconds < math.inf]


def _shared_out(total: int, shape: Sequence[int]) -> list[int]:
    """Powers of two, with as much of `total` as will go on the last axis, then on the one before, and so on."""
    parts: list[int] = []
    for extent in reversed(shape):
        parts.insert(0, min(next_power_of_2(extent), max(total // math.prod(parts), 1)))
    return parts


def streaming_hints(gpu: _core.Architecture, structure: str, shape: Sequence[int], dtype: Any) -> list[Hint]:
    """For work that reads each element once. `structure` has an S for each axis that stays, and an R for the others.

    The best tilings waste least on padding and idle SMs, and then have the most bytes under way in each thread.
    """
    peaks, width = gpu.peaks, _VECTOR_BYTES * 8 // T.dtype(dtype).bits

    def along(kind: str, values: Sequence[int]) -> list[int]:
        return [value for letter, value in zip(structure, values, strict=True) if letter == kind]

    ranked: dict[tuple[int, ...], tuple[float, Hint]] = {}
    for threads, vectors in itertools.product((128, 256, 64, 512), (4, 2, 1)):
        tile = _shared_out(threads * vectors * width, shape)
        spread = _shared_out(threads, [*tile[:-1], cdiv(tile[-1], width)])
        blocks = math.prod(map(cdiv, along("S", shape), along("S", tile)))
        steps = math.prod(map(cdiv, along("R", shape), along("R", tile)))
        per_sm = cdiv(blocks, peaks.multiprocessors)
        waves = cdiv(per_sm, gpu.limits.resident_blocks(threads, 32, 0))
        moving = per_sm * math.prod(tile) * T.dtype(dtype).bits / 8 * peaks.multiprocessors
        seconds = steps * max(moving / (peaks.memory_gb_per_second * 1e9), waves * peaks.load_seconds)
        hint = Hint(along("S", tile), [], along("S", spread), along("R", tile), along("R", spread))
        ranked.setdefault((*tile, *spread), (seconds, hint))
    return [hint for _, hint in sorted(ranked.values(), key=lambda pair: pair[0])]
