"""C = A @ B^T in NVFP4 on sm_120: 4-bit floats, an fp8 factor for each 16 of a row, and one scale for the product."""

import torch

import tileweave
import tileweave.language as T

GROUP = 16
WORD = 4 * GROUP  # The elements whose factors fill a uint32.
MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
HAS_CARD = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] == 12


@tileweave.jit(out_idx=[-1], target="cuda" if HAS_CARD else "sim -arch=sm_120")
def matmul_nvfp4(M, N, K, block_M=128, block_N=128, block_K=256, stages=2, threads=256, out_dtype="bfloat16"):
    @T.prim_func
    def gemm_nvfp4(
        A: T.Tensor((M, K), "float4_e2m1fn"),
        B: T.Tensor((N, K), "float4_e2m1fn"),
        A_factors: T.Tensor((M, K // WORD), "uint32"),
        B_factors: T.Tensor((N, K // WORD), "uint32"),
        scale: T.float32,
        C: T.Tensor((M, N), out_dtype),
    ):
        with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, block_K), "float4_e2m1fn")
            B_tile = T.alloc_shared((block_N, block_K), "float4_e2m1fn")
            A_words = T.alloc_shared((block_M, block_K // WORD), "uint32")
            B_words = T.alloc_shared((block_N, block_K // WORD), "uint32")
            acc = T.alloc_fragment((block_M, block_N), "float32")

            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.copy(A[by * block_M, k * block_K], A_tile)
                T.copy(B[bx * block_N, k * block_K], B_tile)
                T.copy(A_factors[by * block_M, k * (block_K // WORD)], A_words)
                T.copy(B_factors[bx * block_N, k * (block_K // WORD)], B_words)
                T.gemm_blockscaled(
                    A_tile,
                    B_tile,
                    acc,
                    A_words,
                    B_words,
                    transpose_B=True,
                    k_start=0,  # The tiles of words hold only this step's.
                    sf_a_granularity_k=GROUP,
                    sf_b_granularity_k=GROUP,
                )
            for i, j in T.Parallel(block_M, block_N):
                C[by * block_M + i, bx * block_N + j] = acc[i, j] * scale

    return gemm_nvfp4


def quantize(x):
    """The 4-bit codes in pairs, their words of factors, the tensor's scale, and the numbers that those stand for."""
    magnitudes = torch.tensor(MAGNITUDES, device=x.device)
    scale = x.abs().max().item() / (6 * 448)
    groups = x.unflatten(1, (-1, GROUP)) / scale
    factors = (groups.abs().amax(2, keepdim=True) / 6).clamp(2**-9, 448).to(torch.float8_e4m3fn)
    nearest = torch.bucketize(groups.abs() / factors.float(), (magnitudes[:-1] + magnitudes[1:]) / 2)
    codes = (nearest + 8 * (groups < 0)).to(torch.uint8).flatten(1)
    exact = magnitudes[nearest].copysign(groups) * factors.float() * scale
    return codes[:, ::2] | codes[:, 1::2] << 4, factors.flatten(1).view(torch.uint32), scale, exact.flatten(1)


def main():
    device = "cuda" if HAS_CARD else "cpu"
    a, a_factors, a_scale, exact_a = quantize(torch.randn(136, 768, device=device))
    b, b_factors, b_scale, exact_b = quantize(torch.randn(120, 768, device=device))
    c = matmul_nvfp4(136, 120, 768)(a, b, a_factors, b_factors, a_scale * b_scale)
    torch.testing.assert_close(c.float(), exact_a @ exact_b.T, rtol=1e-2, atol=1e-2)
    print("NVFP4 GEMM matches torch")


if __name__ == "__main__":
    main()
