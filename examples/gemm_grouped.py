"""The GEMMs of a mixture of experts in one launch: rows Offsets[g] to Offsets[g + 1] of A are multiplied by B[g]."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def matmul_grouped(groups, N, K, block_M=128, block_N=256, block_K=64, stages=4, threads=256, dtype="float16"):
    M = T.dynamic("M")

    @T.prim_func
    def gemm_grouped(
        A: T.Tensor((M, K), dtype),
        B: T.Tensor((groups, K, N), dtype),
        Offsets: T.Tensor((groups + 1,), "int32"),
        C: T.Tensor((M, N), dtype),
    ):
        # Each group may end in a partial tile, so the grid has one to spare for each.
        with T.Kernel(T.ceildiv(N, block_N), M // block_M + groups, threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_M, block_K), dtype)
            B_tile = T.alloc_shared((block_K, block_N), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")

            group = T.alloc_var("int32", init=0)
            first = T.alloc_var("int32", init=by * block_M)
            while group < groups and first >= Offsets[group + 1]:
                first -= -(Offsets[group + 1] - Offsets[group]) % block_M  # Skip the padding of that group's tiles.
                group += 1

            if group < groups:
                end = Offsets[group + 1]
                T.clear(acc)
                for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                    T.copy(A[first, k * block_K], A_tile)
                    T.copy(B[group, k * block_K, bx * block_N], B_tile)
                    T.gemm(A_tile, B_tile, acc)
                for i, j in T.Parallel(block_M, block_N):
                    if first + i < end:
                        C[first + i, bx * block_N + j] = acc[i, j]

    return gemm_grouped


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = [150, 0, 128, 7]
    a = torch.randn(sum(sizes), 128, dtype=torch.float16, device=device)
    b = torch.randn(4, 128, 256, dtype=torch.float16, device=device)
    offsets = torch.tensor([0, *sizes], device=device).cumsum(0).int()
    expected = torch.cat([rows.float() @ weights.float() for rows, weights in zip(a.split(sizes), b, strict=True)])
    torch.testing.assert_close(matmul_grouped(4, 256, 128)(a, b, offsets).float(), expected, rtol=1e-3, atol=1e-2)
    print("grouped GEMM matches torch")


if __name__ == "__main__":
    main()
