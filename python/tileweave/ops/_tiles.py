"""A tile of a matrix product, as the macros that the operators' kernels share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tileweave.language as T

from ..math import cdiv
from ._compiled import name_of

FLOAT8S = torch.float8_e4m3fn, torch.float8_e5m2
SCALE_BLOCK = 128

Corner = Callable[[Any], Any]  # Gives the first element of the tile that lies this far along an axis.


def multiply(a: Any, b: Any, acc: Any, **options: Any) -> None:
    """T.gemm, at the operands' full precision."""
    T.gemm(a, b, acc, precision="float32" if a.dtype == "float32" else "tf32", **options)


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int
    threads: int
    panel: int = 16  # Rows of tiles that share their columns' operands in L2.

    def tiles_in(self, rows: int, columns: int) -> int:
        return int(cdiv(rows, self.rows) * cdiv(columns, self.columns))


def _panel_for(multiprocessors: int) -> int:
    """The tiles of one wave read least if they form a square."""
    return 16 if multiprocessors > 64 else 8


def gemm_tiling(rows: int, columns: int, dtype: Any, multiprocessors: int, shards: int = 1) -> Tiling:
    """Large tiles, unless they would be half empty or leave most multiprocessors idle."""
    if dtype == torch.float32:
        large, small = Tiling(128, 128, 32, 3, 256), Tiling(64, 64, 32, 2, 128)
    elif dtype in FLOAT8S:
        large, small = Tiling(128, 128, SCALE_BLOCK, 4, 256), Tiling(64, 64, SCALE_BLOCK, 4, 128)
    else:
        large, small = Tiling(128, 256, 64, 3, 256), Tiling(64, 64, 64, 4, 128)
    large = large._replace(panel=_panel_for(multiprocessors))
    tiles = shards * large.tiles_in(rows, columns)
    return large if rows > large.rows // 2 and columns > large.columns // 2 and 2 * tiles > multiprocessors else small


class Scale(NamedTuple):
    """A scale serves `group` rows of `a` or columns of `b`, or with 0 all of them, and one block of K or all of it."""

    group: int
    by_depth: bool

    def place(self, line: Any, step: Any) -> tuple[Any, Any]:
        return line // self.group if self.group else 0, step if self.by_depth else 0


class Factor(NamedTuple):
    """One operand of a product. It is transposed if it is stored as [K, M] or as [N, K]."""

    dtype: Any
    is_transposed: bool = False
    scale: Scale | None = None

    def stored(self, *axes: Any) -> tuple[Any, ...]:
        return (*axes[:-2], axes[-1], axes[-2]) if self.is_transposed else axes

    def type(self, *shape: Any) -> Any:
        return T.Tensor(self.stored(*shape), name_of(self.dtype))


class Form(NamedTuple):
    """All that a product's code depends on."""

    a: Factor
    b: Factor
    out_dtype: Any
    tiling: Tiling

    def out_type(self, *shape: Any) -> Any:
        return T.Tensor(shape, name_of(self.out_dtype))


def scale_types() -> tuple[Any, Any]:
    """Those of `a` are for each shard, and as `a` and `b` have K on the inside."""
    return (
        T.Tensor(T.dynamic("scaled_shards, row_groups, a_blocks"), "float32"),
        T.Tensor(T.dynamic("b_blocks, column_groups"), "float32"),
    )


class Product:
    """A block's buffers for one tile of a matrix product, which builds up in `acc`."""

    def __init__(self, form: Form, scale_a: Any = None, scale_b: Any = None) -> None:
        self.form, self.tiling, self._scale_a, self._scale_b = form, form.tiling, scale_a, scale_b
        rows, columns, depth = form.tiling[:3]
        self.a = T.alloc_shared(form.a.stored(rows, depth), name_of(form.a.dtype))
        self.b = T.alloc_shared(form.b.stored(depth, columns), name_of(form.b.dtype))
        self.acc = T.alloc_fragment((rows, columns), "float32")

    @T.macro
    def locate(self, tile: Any, rows: Any, columns: Any) -> tuple[Any, Any]:
        """The corner of a tile, when tiles are numbered down a panel of rows and then across it."""
        down, across = T.uint32(T.ceildiv(rows, self.tiling.rows)), T.uint32(T.ceildiv(columns, self.tiling.columns))
        top = T.uint32(tile) // (self.tiling.panel * across) * self.tiling.panel  # Unsigned numbers divide faster.
        within, height = T.uint32(tile) - top * across, T.min(down - top, self.tiling.panel)
        i, j = T.int32(top + within % height), T.int32(within // height)
        T.assume(i >= 0 and j >= 0)
        return i * self.tiling.rows, j * self.tiling.columns

    def of(self, a: Any, b: Any, row: Any, column: Any, shard: Any = 0, top: Any = 0, plus: Any = None) -> Any:
        """The tile of `a @ b`, or of `a[shard] @ b`, at this corner. Row 0 of `a` is row `top` of its scales.

        `plus(i, j)` gives what to add to it.
        """
        form, lead = self.form, (shard,) if len(a.shape) == 3 else ()
        steps = T.ceildiv(form.b.stored(*b.shape)[0], self.tiling.depth)
        return self.compute(
            lambda step: a[form.a.stored(*lead, row, step * self.tiling.depth)],
            lambda step: b[form.b.stored(step * self.tiling.depth, column)],
            steps,
            (shard, top + row, column),
            plus,
        )

    @T.macro
    def compute(self, a_at: Corner, b_at: Corner, steps: Any, scaled_at: Any = None, plus: Any = None) -> Any:
        form = self.form
        layouts: dict[str, Any] = {"transpose_A": form.a.is_transposed, "transpose_B": form.b.is_transposed}
        scales_sum = any(factor.scale and not factor.scale.by_depth for factor in (form.a, form.b))
        if plus is None or scales_sum:
            T.clear(self.acc)
        else:
            for i, j in T.Parallel(*self.acc.shape):
                self.acc[i, j] = plus(i, j)
        for step in T.Pipelined(steps, num_stages=self.tiling.stages):
            T.copy(a_at(step), self.a)
            T.copy(b_at(step), self.b)
            if form.a.dtype in FLOAT8S:  # Tensor cores keep few bits of such a sum, so each step's starts from zero.
                part = T.alloc_fragment(self.acc.shape, "float32")
                T.gemm(self.a, self.b, part, clear_accum=True, **layouts)
                for i, j in T.Parallel(*part.shape):
                    self.acc[i, j] += part[i, j] * self._scale(scaled_at, i, j, step)
            else:
                multiply(self.a, self.b, self.acc, **layouts)
        if scales_sum:
            for i, j in T.Parallel(*self.acc.shape):
                self.acc[i, j] = self.acc[i, j] * self._scale(scaled_at, i, j, None) + (plus(i, j) if plus else 0)
        return self.acc

    def _scale(self, corner: Any, i: Any, j: Any, step: Any) -> Any:
        """The scales of one step or, without one, those that hold for all steps."""
        (shard, row, column), a, b, scale = corner, self.form.a.scale, self.form.b.scale, 1.0
        if a and a.by_depth == (step is not None):
            scale = scale * self._scale_a[(shard, *a.place(row + i, step))]
        if b and b.by_depth == (step is not None):
            scale = scale * self._scale_b[b.place(column + j, step)[::-1]]
        return scale
