"""`SparseTensorCoreIntrinEmitter`, for `mma.sp`."""

from __future__ import annotations

from typing import Any

from ... import language as T
from ...language._values import Buffer
from ._emitter import TensorCoreIntrinEmitter, matrix_in, set_registers
from ._sparse_operands import get_e_factor


class SparseTensorCoreIntrinEmitter(TensorCoreIntrinEmitter):
    """A holds half of the `warp_k` elements of each row, and the metadata E says which half, as for T.gemm_sp."""

    _sparse = True

    def __init__(
        self,
        a_dtype: Any = "float16",
        e_dtype: Any = "uint8",
        b_dtype: Any = "float16",
        accum_dtype: Any = "float16",
        a_transposed: bool = False,
        b_transposed: bool = False,
        e_transposed: bool = False,
        block_row_warps: int = 2,
        block_col_warps: int = 2,
        warp_row_tiles: int = 8,
        warp_col_tiles: int = 8,
        warp_k: int = 16,
        *args: Any,
        **keywords: Any,
    ) -> None:
        tiling = block_row_warps, block_col_warps, warp_row_tiles, warp_col_tiles, warp_k
        super().__init__(a_dtype, b_dtype, accum_dtype, a_transposed, b_transposed, *tiling, *args, **keywords)
        self.e_dtype, self.e_transposed, self.warp_k = T.dtype(e_dtype), e_transposed, warp_k
        self.e_factor = get_e_factor(a_dtype, e_dtype)
        self.local_size_e = 32 // self.e_dtype.bits

    def ldmatrix_e(self, E_local_buf: Buffer, E_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads step `ki` of the metadata of the warp's rows: 32 bits in each lane, for each tile."""
        lane, _, warp = self.extract_thread_binding(self.get_thread_binding())
        element, bits = matrix_in(E_shared_buf, not self.e_transposed), self.e_dtype.bits
        step = rk * (self.chunk // self.k_dim) + ki

        def byte(row: Any, number: Any) -> Any:
            return (T.uint32(element(row, number * 8 // bits)) >> T.uint32(number * 8 % bits)) & 0xFF

        for tile in range(self.warp_rows):
            row = warp * self.warp_row_tiles + tile * self.M_DIM + lane // 4
            if self.a_dtype.bits == 8:  # A lane has half of one row. Otherwise it has half of each of two.
                parts = [byte(row + lane % 2 * 8, step * 8 + lane % 4 // 2 * 4 + n) for n in range(4)]
            else:
                parts = [byte(row + n // 2 * 8, step * 4 + lane % 2 * 2 + n % 2) for n in range(4)]
            word = parts[0] | parts[1] << 8 | parts[2] << 16 | parts[3] << 24
            set_registers(E_local_buf, tile * self.local_size_e, [word >> shift for shift in range(0, 32, bits)])

    def mma_sp(
        self, A_local_buf: Buffer, E_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Any = 0
    ) -> None:
        """Adds one step's product to the warp's part of the result."""
        for i in range(self.warp_rows):
            for j in range(self.warp_cols):
                for operands in self._instructions(A_local_buf, B_local_buf, C_local_buf, i, j, k_inner):
                    arguments: list[Any] = [*operands, E_local_buf, i * self.local_size_e, 0]
                    T.ptx_mma_sp(*arguments)
