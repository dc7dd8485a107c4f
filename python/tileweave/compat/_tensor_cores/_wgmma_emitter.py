"""The emitters for wgmma. They record gemms, whose descriptors, fences and waits are the compiler's business."""

from __future__ import annotations

from typing import Any

from ... import language as T
from ...language._values import Buffer
from ._emitter import TensorCoreIntrinEmitter
from ._places import place_of_result
from ._slices import nth, part, whole
from ._sparse_emitter import SparseTensorCoreIntrinEmitter

_ROWS, _MOST_COLUMNS, _WARPS = 64, 256, 4  # Of one instruction.


def select_wgmma_inst_n(warp_col_tiles: int) -> int:
    """The most columns that one instruction can take, and that divide a warp's."""
    widths = [width for width in range(8, _MOST_COLUMNS + 1, 8) if warp_col_tiles % width == 0]
    if not widths:
        raise ValueError(f"warp_col_tiles must be a multiple of 8, but is {warp_col_tiles}")
    return widths[-1]


def left_to_compiler(*args: Any) -> None:
    """A step that a recorded gemm includes."""


class _OnWarpGroups(TensorCoreIntrinEmitter):
    @property
    def _policy(self) -> T.GemmWarpPolicy:
        return T.GemmWarpPolicy.FullRow if self.block_col_warps == 1 else T.GemmWarpPolicy.Square

    def make_mma_store_layout(self, local_buf: Buffer) -> T.Fragment:
        """The layout in which wgmma leaves the result: four warps share each 64 rows."""
        columns = self.warp_col_tiles

        def place(i: Any, j: Any) -> tuple[Any, Any]:
            lane, slot = place_of_result(i % 16, j % columns)
            group, tile = divmod(i // _ROWS, self.warp_rows)
            warp = j // columns * self.block_row_warps + group * _WARPS + i % _ROWS // 16
            return warp * self.WARP_SIZE + lane, tile * columns // 2 + slot

        return T.Fragment(local_buf.shape, place)

    _assign_a_shared_layout = _assign_b_shared_layout = left_to_compiler


class WGMMATensorCoreIntrinEmitter(_OnWarpGroups):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.wgmma_inst_m, self.wgmma_inst_n = _ROWS, select_wgmma_inst_n(self.warp_col_tiles)
        self.wgmma_num_inst_m = self.warp_rows
        self.wgmma_num_inst_n = self.warp_col_tiles // self.wgmma_inst_n
        self.wgmma_num_k_atoms = self.chunk // self.k_dim

    def wgmma(self, A_region: Any, B_region: Any, C_region: Any, clear_accum: Any = False, wg_wait: int = 0) -> None:
        """T.gemm."""
        a, b, c = map(whole, (A_region, B_region, C_region))
        T.gemm(a, b, c, self.a_transposed, self.b_transposed, self._policy, clear_accum, wg_wait=wg_wait)

    wgmma_rs = wgmma

    def compute_wgmma_a_desc_params(self, region: Any) -> Any:
        """What the atoms need to know of an operand in shared memory, which is the operand."""
        return region

    compute_wgmma_b_desc_params = compute_wgmma_a_desc_params
    init_wgmma_a_desc = init_wgmma_b_desc = left_to_compiler
    wgmma_arrive = wgmma_commit = wgmma_fence_a = wgmma_fence_c = wgmma_wait = left_to_compiler

    def wgmma_ss_atom(
        self,
        desc_a: Any,
        desc_b: Any,
        C_buf: Buffer,
        inst_m_idx: Any,
        inst_n_idx: Any,
        ki: Any,
        a_params: Any,
        b_params: Any,
        clear_accum: Any = False,
    ) -> None:
        """Step `ki` of one tile of each warp group. `clear_accum` holds for step 0."""
        depth, clears = nth(ki, self.k_dim), T.And(clear_accum, ki < 1)
        for row_group in range(self.block_row_warps // _WARPS):
            for column_group in range(self.block_col_warps):
                rows = nth(row_group * self.wgmma_num_inst_m + inst_m_idx, _ROWS)
                columns = nth(column_group * self.wgmma_num_inst_n + inst_n_idx, self.wgmma_inst_n)
                a = part(a_params, rows, depth, not self.a_transposed)
                self.wgmma(a, part(b_params, columns, depth, self.b_transposed), C_buf[rows, columns], clears)

    def wgmma_rs_atom(
        self,
        A_buf: Buffer,
        desc_b: Any,
        C_buf: Buffer,
        inst_m_idx: Any,
        inst_n_idx: Any,
        ki: Any,
        b_params: Any,
        clear_accum: Any = False,
    ) -> None:
        """The same for an A that is a fragment."""
        self.wgmma_ss_atom(None, desc_b, C_buf, inst_m_idx, inst_n_idx, ki, A_buf, b_params, clear_accum)


class WGSparseTensorCoreIntrinEmitter(_OnWarpGroups, SparseTensorCoreIntrinEmitter):
    def wgmma_ss(
        self, A_region: Any, E_region: Any, B_region: Any, C_region: Any, clear_accum: Any = False, wg_wait: int = 0
    ) -> None:
        """T.gemm_sp."""
        a, e, b, c = map(whole, (A_region, E_region, B_region, C_region))
        T.gemm_sp(a, e, b, c, self.a_transposed, self.e_transposed, self.b_transposed, self._policy, clear_accum)

    wgmma_rs = wgmma_ss
