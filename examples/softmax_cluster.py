"""Softmax of rows too long for one block. A cluster holds a row in its registers, so memory is still read once."""

import math

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax_cluster(M, N, blocks=8, threads=256, blocks_per_sm=2):
    width = T.ceildiv(N, blocks * 4) * 4
    scale = math.log2(math.e)  # exp(x) is exp2(x * log2(e))
    lowest = torch.finfo(torch.float32).min  # Finite, so that a part which is all -inf gives zeros and no NaN.

    @T.prim_func
    def row_softmax(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.ClusterKernel(M * blocks, cluster_dims=blocks, threads=threads) as block:
            part = T.alloc_fragment((1, width), "float32")
            peak = T.alloc_fragment((1,), "float32")
            total = T.alloc_fragment((1,), "float32")
            own = T.alloc_shared((2,), "float32")
            summaries = T.alloc_shared((blocks, 2), "float32")  # Each block's peak and total.
            T.annotate_safe_value({X: -T.infinity("float32")})
            T.annotate_min_blocks_per_sm(blocks_per_sm)
            row, rank = block // blocks, T.block_rank_in_cluster()

            T.copy(X[row, rank * width], part)
            T.fill(peak, lowest)
            T.reduce_max(part, peak, dim=1, clear=False)
            for i, j in T.Parallel(1, width):
                part[i, j] = T.exp2((part[i, j] - peak[i]) * scale)
            T.reduce_sum(part, total, dim=1)

            T.copy(peak, own[0:1])
            T.copy(total, own[1:2])
            for peer in T.unroll(blocks):
                T.copy_cluster(own, summaries[rank, :], dst_block=peer)
            T.cluster_sync()

            row_peak = T.alloc_var("float32", init=lowest)
            row_total = T.alloc_var("float32", init=0)
            for peer in T.unroll(blocks):
                row_peak = T.max(row_peak, summaries[peer, 0])
            for peer in T.unroll(blocks):
                row_total += summaries[peer, 1] * T.exp2((summaries[peer, 0] - row_peak) * scale)
            factor = T.exp2((summaries[rank, 0] - row_peak) * scale) / row_total
            for i, j in T.Parallel(1, width):
                Y[row, rank * width + j] = part[i, j] * factor

    return row_softmax


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = 4 * torch.randn(3, 10000, device=device)
    torch.testing.assert_close(softmax_cluster(3, 10000)(x), x.softmax(dim=1), rtol=1e-4, atol=1e-9)
    print("cluster softmax matches torch")


if __name__ == "__main__":
    main()
