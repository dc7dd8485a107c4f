"""The emitter for tcgen05. It records gemms into tensor memory, whose descriptors are the compiler's business."""

from __future__ import annotations

from typing import Any, NamedTuple

from ... import language as T
from ...language._values import Buffer
from ._emitter import TensorCoreIntrinEmitter
from ._slices import nth, part, whole
from ._wgmma_emitter import left_to_compiler

# The columns that one instruction can take, for each number of rows.
_COLUMNS = {128: range(16, 257, 16), 64: range(8, 257, 8), 32: (64, 128, 256)}


class TCGEN05Meta(NamedTuple):
    """The shape and the form of one instruction."""

    atom_m: int
    atom_n: int
    atom_k: int
    enable_ws: bool
    enable_2cta: bool


class TCGEN05TensorCoreIntrinEmitter(TensorCoreIntrinEmitter):
    _least_bits = 8
    meta: TCGEN05Meta | tuple[()] = ()

    def get_tcgen5_mma_meta(self, m: int, n: int, k: int, disable_2cta: bool, disable_ws: bool = False) -> None:
        """Chooses the largest instruction that divides an m x n x k product."""
        if not disable_2cta:
            raise NotImplementedError("tileweave's emitter has no pairs of blocks; use T.tcgen05_gemm with use_2cta")
        shapes = [(rows, columns) for rows in _COLUMNS for columns in _COLUMNS[rows] if m % rows == n % columns == 0]
        rows, columns = max(shapes, default=(0, 0))
        if not shapes or k % self.k_dim != 0 or (disable_ws and rows == 32):
            raise ValueError(f"no tcgen05 instruction for {self.a_dtype} divides a product of {m} x {n} x {k}")
        self.meta = TCGEN05Meta(rows, columns, self.k_dim, enable_ws=rows == 32, enable_2cta=False)

    @property
    def tcgen05_meta(self) -> TCGEN05Meta:
        if not self.meta:
            raise ValueError("the emitter has no instruction until get_tcgen5_mma_meta chooses one")
        return self.meta

    @property
    def tcgen05_num_inst_m(self) -> int:
        return self.block_row_warps * self.warp_row_tiles // self.tcgen05_meta.atom_m

    @property
    def tcgen05_num_inst_n(self) -> int:
        return self.block_col_warps * self.warp_col_tiles // self.tcgen05_meta.atom_n

    @property
    def tcgen05_num_k_atoms(self) -> int:
        return self.chunk // self.k_dim

    def make_mma_store_layout(self, tmem_buf: Buffer, *, operand: str = "C", is_ts: bool = False) -> Any:
        """A layout for T.annotate_layout, which puts the last two axes of a tile where its gemms need them."""
        rows, columns = map(int, tmem_buf.shape[-2:])

        def place(i: Any, j: Any) -> tuple[Any, Any]:
            if rows == 64:
                return i // 16 * 32 + i % 16, j
            if rows == 32:
                piece = self.tcgen05_meta.atom_n // 4
                return j // piece % 4 * 32 + i, j // (4 * piece) * piece + j % piece
            return i % 128, i // 128 * columns + j

        return T.Layout((rows, columns), place)

    def tcgen05mma(self, A_region: Any, B_region: Any, C_region: Any, mbar: Any, clear_accum: Any = False) -> None:
        """T.tcgen05_gemm."""
        a, b, c = map(whole, (A_region, B_region, C_region))
        T.tcgen05_gemm(a, b, c, self.a_transposed, self.b_transposed, clear_accum=clear_accum, mbar=mbar)

    tcgen05mma_ss = tcgen05mma_ts = tcgen05mma

    def tcgen05mma_blockscaled(
        self,
        A_region: Any,
        B_region: Any,
        C_region: Any,
        SFA_tmem: Any,
        SFB_tmem: Any,
        mbar: Any,
        sf_k_start: Any,
        sf_a_granularity_k: int,
        sf_b_granularity_k: int,
        clear_accum: Any = False,
    ) -> None:
        """T.tcgen05_gemm_blockscaled."""
        a, b, c, a_scales, b_scales = map(whole, (A_region, B_region, C_region, SFA_tmem, SFB_tmem))
        T.tcgen05_gemm_blockscaled(
            *(a, b, c, a_scales, b_scales, self.a_transposed, self.b_transposed, clear_accum),
            mbar=mbar,
            k_start=sf_k_start,
            sf_a_granularity_k=sf_a_granularity_k,
            sf_b_granularity_k=sf_b_granularity_k,
        )

    def compute_tcgen05_instr_desc(self) -> TCGEN05Meta:
        """What the atoms need to know of the instruction."""
        return self.tcgen05_meta

    def compute_tcgen05_a_desc_params(self, region: Any) -> Any:
        """What the atoms need to know of an operand, which is the operand."""
        return region

    compute_tcgen05_b_desc_params = compute_tcgen05_a_desc_params
    compute_tcgen05_a_tmem_params = compute_tcgen05_c_tmem_params = compute_tcgen05_a_desc_params
    init_tcgen05_a_desc = init_tcgen05_b_desc = left_to_compiler
    _assign_a_shared_layout = _assign_b_shared_layout = left_to_compiler
    _assign_a_tmem_layout = _assign_c_tmem_layout = left_to_compiler

    def tcgen05_ss_atom(self, desc_a: Any, *args: Any, **keywords: Any) -> None:
        """`tcgen05_ts_atom` for an A in shared memory."""
        self.tcgen05_ts_atom(*args, **keywords)

    def tcgen05_ts_atom(
        self,
        desc_b: Any,
        inst_m_idx: Any,
        inst_n_idx: Any,
        ki: Any,
        a_params: Any,
        b_params: Any,
        c_params: Any,
        instr_desc: TCGEN05Meta,
        clear_accum: Any = False,
    ) -> None:
        """Starts step `ki` of one tile of the result. `clear_accum` holds for step 0."""
        rows, columns, depth = map(nth, (inst_m_idx, inst_n_idx, ki), instr_desc[:3])
        a, b = part(a_params, rows, depth, not self.a_transposed), part(b_params, columns, depth, self.b_transposed)
        self.tcgen05mma(a, b, part(c_params, rows, columns, True), None, T.And(clear_accum, ki < 1))

    def tcgen05_atom_arrive(self, mbar: Any) -> None:
        """T.tcgen05_mma_arrive."""
        T.tcgen05_mma_arrive(mbar)
