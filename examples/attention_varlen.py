"""Attention within sequences of different lengths, packed end to end: sequence s is rows Offsets[s] to Offsets[s+1]."""

import online_softmax
import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def attention_varlen(heads, dim, block_M=128, block_N=128, stages=2, threads=256, dtype="float16"):
    tokens, sequences = T.dynamic("tokens, sequences")
    shape = (tokens, heads, dim)

    @T.macro
    def load(X, head, key, end, tile, stops_at_end):
        if stops_at_end:
            for j, d in T.Parallel(*tile.shape):
                tile[j, d] = X[key + j, head, d] if key + j < end else 0
        else:
            T.copy(X[key : key + block_N, head, :], tile)

    @T.macro
    def attend(Q, K, V, Out, head, first, begin, end, stops_at_end):
        keys, depth = (16, 0) if stops_at_end else (block_N, stages)  # The rare case is kept quick to compile.
        Q_tile = T.alloc_shared((block_M, dim), dtype)
        K_tile = T.alloc_shared((keys, dim), dtype)
        V_tile = T.alloc_shared((keys, dim), dtype)
        scores = T.alloc_fragment((block_M, keys), "float32")
        weights = T.alloc_fragment((block_M, keys), dtype)

        T.copy(Q[first : first + block_M, head, :], Q_tile)
        acc, peak, total = online_softmax.start(block_M, dim)
        for k in T.Pipelined(T.ceildiv(end - begin, keys), num_stages=depth):
            key = begin + k * keys
            load(K, head, key, end, K_tile, stops_at_end)
            for i, j in T.Parallel(block_M, keys):
                scores[i, j] = 0 if key + j < end else -T.infinity("float32")
            T.gemm(Q_tile, K_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            online_softmax.update(scores, acc, peak, total, online_softmax.exp2_scale(dim))
            T.copy(scores, weights)
            load(V, head, key, end, V_tile, stops_at_end)
            T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)
        online_softmax.finish(acc, total)
        for i, j in T.Parallel(block_M, dim):
            if first + i < end:
                Out[first + i, head, j] = acc[i, j]

    @T.prim_func
    def variable_length(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Offsets: T.Tensor((sequences + 1,), "int32"),
        longest: T.int32,
        Out: T.Tensor(shape, dtype),
    ):
        with T.Kernel(T.ceildiv(longest, block_M), heads, sequences, threads=threads) as (bx, head, s):
            begin, end = Offsets[s], Offsets[s + 1]
            if begin + bx * block_M < end:
                attend(Q, K, V, Out, head, begin + bx * block_M, begin, end, False)

        # Whole tiles load fastest, but the last has rows of the next sequence, and a weight of 0 times infinity is NaN.
        # Where those rows are not all finite, this kernel does the work again without them.
        with T.Kernel(heads, sequences, threads=threads) as (head, s):
            beyond = T.alloc_fragment((block_N, dim), "float32")
            sums = T.alloc_fragment((block_N,), "float32")
            whole = T.alloc_fragment((1,), "float32")

            begin, end = Offsets[s], Offsets[s + 1]
            for j, d in T.Parallel(block_N, dim):
                beyond[j, d] = T.float32(K[end + j, head, d]) + V[end + j, head, d]
            T.reduce_sum(beyond, sums, dim=1)
            T.reduce_sum(sums, whole, dim=0)
            if not T.isfinite(whole[0]):
                for first in T.serial(begin, end, block_M):
                    attend(Q, K, V, Out, head, first, begin, end, True)

    return variable_length


def reference(q, k, v, lengths):
    parts = zip(*(x.float().transpose(0, 1).split(lengths, dim=1) for x in (q, k, v)), strict=True)
    return torch.cat([torch.nn.functional.scaled_dot_product_attention(*part) for part in parts], dim=1).transpose(0, 1)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    lengths = [270, 1, 128, 50]
    q, k, v = torch.randn(3, sum(lengths), 2, 64, dtype=torch.float16, device=device)
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0).int()
    out = attention_varlen(2, 64)(q, k, v, offsets, max(lengths))
    torch.testing.assert_close(out.float(), reference(q, k, v, lengths), rtol=1e-2, atol=2e-3)
    print("variable-length attention matches torch")


if __name__ == "__main__":
    main()
