"""Times the examples that use T.Scale beside kernels that do the same without it. Each has its best configuration."""

import math
import sys
from pathlib import Path

import torch
from timing import race, rotation

import tileweave
import tileweave.language as T

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from attention_decode import attention_decode
from attention_decode_cluster import attention_decode_cluster
from gemm_split_k_cluster import matmul_split_k_cluster
from softmax_cluster import softmax_cluster


@tileweave.jit(out_idx=[-1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax_cluster_by_hand(M, N, blocks=8, threads=256, blocks_per_sm=2):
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


@tileweave.jit(out_idx=[-1])
def matmul_split_k_cluster_by_hand(M, N, K, splits=4, block_M=64, block_N=128, block_K=128, stages=4, dtype="float16"):
    steps = T.ceildiv(K, splits * block_K)
    share = block_M // splits  # The rows of a tile that each block adds up.
    if share * splits != block_M:
        raise ValueError("the number of splits must divide block_M")

    @T.prim_func
    def gemm_split_k(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.ClusterKernel(splits, T.ceildiv(N, block_N), T.ceildiv(M, block_M), cluster_dims=splits) as (_, bx, by):
            A_tile = T.alloc_shared((block_M, block_K), dtype)
            B_tile = T.alloc_shared((block_K, block_N), dtype)
            partial = T.alloc_shared((block_M, block_N), "float32")
            inbox = T.alloc_shared((splits, share, block_N), "float32")
            acc = T.alloc_fragment((block_M, block_N), "float32")
            total = T.alloc_fragment((share, block_N), "float32")
            rank = T.block_rank_in_cluster()

            T.clear(acc)
            for k in T.Pipelined(steps, num_stages=stages):
                depth = (rank * steps + k) * block_K
                T.copy(A[by * block_M, depth], A_tile)
                T.copy(B[depth, bx * block_N], B_tile)
                T.gemm(A_tile, B_tile, acc)

            T.copy(acc, partial)
            for turn in T.unroll(splits):
                peer = (rank + turn) % splits
                T.copy_cluster(partial[peer * share : (peer + 1) * share, :], inbox[rank, :, :], dst_block=peer)
            T.cluster_sync()

            T.clear(total)
            for split in T.unroll(splits):
                for i, j in T.Parallel(share, block_N):
                    total[i, j] += inbox[split, i, j]
            T.copy(total, C[by * block_M + rank * share, bx * block_N])

    return gemm_split_k


def compare(title, factories, sizes, names, settings, shapes, dtype):
    """`factories` are the kernel with scales and the one without."""
    operands = rotation(lambda: [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes])
    kernels = {
        (side, values): factory(*sizes, **dict(zip(names.split(), values, strict=True)))
        for side, factory in enumerate(factories)
        for values in settings
    }
    first, *others = (kernel(*operands[0]) for kernel in kernels.values())
    for other in others:
        torch.testing.assert_close(other, first, rtol=1e-2, atol=1e-2 * first.abs().mean().item())
    times = race(kernels, operands, samples=9)
    scaled, plain = (min((time, values) for (own, values), time in times.items() if own == side) for side in (0, 1))
    print(
        f"{title}: {scaled[0] * 1e6:.1f} us {scaled[1]}; without, {plain[0] * 1e6:.1f} us {plain[1]}; "
        f"{plain[0] / scaled[0]:.2f}"
    )


def main():
    print(torch.cuda.get_device_name())
    pair, size = (softmax_cluster, softmax_cluster_by_hand), (1024, 131072)
    compare(
        "softmax",
        pair,
        size,
        "blocks threads blocks_per_sm",
        [(8, 256, 2), (16, 128, 4), (16, 256, 3)],
        [size],
        torch.float32,
    )
    pair, (m, n, k) = (matmul_split_k_cluster, matmul_split_k_cluster_by_hand), (64, 2048, 16384)
    settings = [(4, 64, 128, 3), (4, 64, 64, 6), (8, 128, 64, 3)]
    compare("split-K GEMM", pair, (m, n, k), "splits block_N block_K stages", settings, [(m, k), (k, n)], torch.float16)
    for batch in (1, 2, 4, 8):
        cache = batch, 8192, 8, 128
        splits = [count for count in (2, 4, 8, 16) if 64 <= batch * 8 * count <= 256]
        compare(
            f"decode, batch {batch}",
            (attention_decode_cluster, attention_decode),
            (batch, 8192, 32, 8, 128),
            "splits block_N stages",
            [(count, *tile) for count in splits for tile in [(64, 2), (64, 3), (64, 4), (128, 2), (128, 3)]],
            [(batch, 32, 128), cache, cache],
            torch.float16,
        )


if __name__ == "__main__":
    main()
