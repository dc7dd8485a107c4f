"""C = A @ B^T in fp8 with no scales, which is the work that `torch._scaled_mm` does."""

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def matmul_unscaled_fp8(n, block_M=128, block_N=256, block_K=128, stages=4, threads=256):
    @T.prim_func
    def gemm_fp8(
        A: T.Tensor((n, n), "float8_e4m3fn"), B: T.Tensor((n, n), "float8_e4m3fn"), C: T.Tensor((n, n), "bfloat16")
    ):
        with T.Kernel(T.ceildiv(n, block_N), T.ceildiv(n, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, block_K), "float8_e4m3fn")
            B_tile = T.alloc_shared((block_N, block_K), "float8_e4m3fn")
            acc = T.alloc_fragment((block_M, block_N), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(n, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], A_tile)
                T.copy(B[bx * block_N, k * block_K], B_tile)
                T.gemm(A_tile, B_tile, acc, transpose_B=True)
            T.copy(acc, C[by * block_M, bx * block_N])

    return gemm_fp8
