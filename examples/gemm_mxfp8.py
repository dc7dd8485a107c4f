"""C = A @ B^T in MXFP8 on sm_100: each 32 elements of a row share a power of two, which the tensor cores apply."""

import torch

import tileweave
import tileweave.language as T

GROUP = 32
BLOCK_M, BLOCK_K = 128, 4 * GROUP  # A step takes one word of four factors from each row.
HAS_CARD = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] in (10, 11)


@tileweave.jit(out_idx=[-1], target="cuda" if HAS_CARD else "sim -arch=sm_100")
def matmul_mxfp8(M, N, K, block_N=256, stages=4, out_dtype="bfloat16"):
    """The factors come step by step, so that a tile's words lie together. M and N are multiples of 4."""
    steps = T.ceildiv(K, BLOCK_K)

    @T.prim_func
    def gemm_mxfp8(
        A: T.Tensor((M, K), "float8_e4m3fn"),
        B: T.Tensor((N, K), "float8_e4m3fn"),
        A_factors: T.Tensor((steps, M), "uint32"),
        B_factors: T.Tensor((steps, N), "uint32"),
        C: T.Tensor((M, N), out_dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, BLOCK_M), threads=128) as (bx, by):
            A_tiles = T.alloc_shared((stages, BLOCK_M, BLOCK_K), "float8_e4m3fn")
            B_tiles = T.alloc_shared((stages, block_N, BLOCK_K), "float8_e4m3fn")
            A_words, B_words = T.alloc_shared((stages, BLOCK_M), "uint32"), T.alloc_shared((stages, block_N), "uint32")
            A_cells, B_cells = (
                T.alloc_tmem((128, BLOCK_M // 32), "uint32"),
                T.alloc_tmem((128, block_N // 32), "uint32"),
            )
            acc = T.alloc_tmem((BLOCK_M, block_N), "float32")
            C_part = T.alloc_shared((BLOCK_M, 64), out_dtype)
            loaded, ready = T.alloc_barrier([32] * stages), T.alloc_barrier([32] * stages)
            empty, done = T.alloc_barrier([1] * stages), T.alloc_barrier(1)
            row, column, thread = by * BLOCK_M, bx * block_N, T.get_thread_binding()

            if thread < 32:
                for k in T.serial(steps):
                    slot = k % stages
                    T.mbarrier_wait_parity(empty[slot], k // stages + 1)
                    T.tma_copy(A[row, k * BLOCK_K], A_tiles[slot, :, :], barrier=loaded[slot])
                    T.tma_copy(B[column, k * BLOCK_K], B_tiles[slot, :, :], barrier=loaded[slot])
                    T.tma_copy(A_factors[k, row], A_words[slot, :], barrier=loaded[slot])
                    T.tma_copy(B_factors[k, column], B_words[slot, :], barrier=loaded[slot])
                    T.mbarrier_arrive(loaded[slot])
            elif thread < 64:
                for k in T.serial(steps):
                    slot = k % stages
                    T.mbarrier_wait_parity(loaded[slot], k // stages)
                    T.tcgen05_sf_warp_transpose(A_words[slot, :])
                    T.tcgen05_sf_warp_transpose(B_words[slot, :])
                    T.fence_proxy_async()
                    T.mbarrier_arrive(ready[slot])
            elif thread < 96:
                for k in T.serial(steps):
                    slot = k % stages
                    T.mbarrier_wait_parity(ready[slot], k // stages)
                    T.tcgen05_cp_warpx4(A_words[slot, :], A_cells)
                    T.tcgen05_cp_warpx4(B_words[slot, :], B_cells)
                    T.tcgen05_gemm_blockscaled(
                        A_tiles[slot, :, :],
                        B_tiles[slot, :, :],
                        acc,
                        A_cells,
                        B_cells,
                        transpose_B=True,
                        clear_accum=k == 0,
                        mbar=empty[slot],
                        k_start=0,
                        sf_a_granularity_k=GROUP,
                        sf_b_granularity_k=GROUP,
                    )
                T.tcgen05_mma_arrive(done)

            T.mbarrier_wait_parity(done, 0)
            for part in T.serial(block_N // 64):
                T.copy(acc[:, part * 64 : part * 64 + 64], C_part)
                T.copy(C_part, C[row, column + part * 64])

    return gemm_mxfp8


def quantize(x):
    """The fp8 values, their words of factors, and the numbers that the two stand for."""
    groups = x.unflatten(1, (-1, GROUP))
    exponents = (groups.abs().amax(2, keepdim=True) / 448).log2().ceil().clamp(-127, 127)
    values = (groups / exponents.exp2()).to(torch.float8_e4m3fn)
    words = (exponents + 127).to(torch.uint8).flatten(1).view(torch.int32).T.contiguous()
    return values.flatten(1), words.view(torch.uint32), (values.float() * exponents.exp2()).flatten(1)


def main():
    device = "cuda" if HAS_CARD else "cpu"
    a, a_factors, exact_a = quantize(torch.randn(200, 640, device=device) * torch.rand(640, device=device) ** 4)
    b, b_factors, exact_b = quantize(torch.randn(136, 640, device=device))
    c = matmul_mxfp8(200, 136, 640)(a, b, a_factors, b_factors)
    torch.testing.assert_close(c.float(), exact_a @ exact_b.T, rtol=1e-2, atol=1e-2)
    print("MXFP8 GEMM matches torch")


if __name__ == "__main__":
    main()
