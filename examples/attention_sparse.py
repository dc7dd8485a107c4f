"""Attention in which each token lists the keys that its heads may see. An index of -1 is padding."""

import online_softmax
import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1], pass_configs=online_softmax.FAST_MATH)
def attention_sparse(heads, dim, chosen, block_H=64, block_N=64, stages=2, threads=128, dtype="float16"):
    assert chosen % block_N == 0, "pad the lists with -1 to whole tiles"
    tokens, keys = T.dynamic("tokens, keys")

    @T.prim_func
    def sparse_by_index(
        Q: T.Tensor((tokens, heads, dim), dtype),
        K: T.Tensor((keys, dim), dtype),
        V: T.Tensor((keys, dim), dtype),
        Indices: T.Tensor((tokens, chosen), "int32"),
        Out: T.Tensor((tokens, heads, dim), dtype),
    ):
        with T.Kernel(tokens, T.ceildiv(heads, block_H), threads=threads) as (token, by):
            Q_tile = T.alloc_shared((block_H, dim), dtype)
            K_tile = T.alloc_shared((block_N, dim), dtype)
            V_tile = T.alloc_shared((block_N, dim), dtype)
            scores = T.alloc_fragment((block_H, block_N), "float32")
            weights = T.alloc_fragment((block_H, block_N), dtype)

            T.copy(Q[token, by * block_H, 0], Q_tile)
            acc, peak, total = online_softmax.start(block_H, dim)
            for k in T.Pipelined(chosen // block_N, num_stages=stages):
                # Row -1 is outside the tensor, and reads as zeros.
                for j, d in T.Parallel(block_N, dim):
                    K_tile[j, d] = K[Indices[token, k * block_N + j], d]
                for j, d in T.Parallel(block_N, dim):
                    V_tile[j, d] = V[Indices[token, k * block_N + j], d]
                for i, j in T.Parallel(block_H, block_N):
                    scores[i, j] = 0 if Indices[token, k * block_N + j] >= 0 else -T.infinity("float32")
                T.gemm(Q_tile, K_tile, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                online_softmax.update(scores, acc, peak, total, online_softmax.exp2_scale(dim))
                T.copy(scores, weights)
                T.gemm(weights, V_tile, acc, policy=T.GemmWarpPolicy.FullRow)
            online_softmax.finish(acc, total)
            T.copy(acc, Out[token, by * block_H, 0])

    return sparse_by_index


def reference(q, k, v, indices):
    mask = indices[:, None] >= 0
    return torch.nn.functional.scaled_dot_product_attention(q.float(), k[indices].float(), v[indices].float(), mask)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q = torch.randn(3, 64, 128, dtype=torch.float16, device=device)
    k, v = torch.randn(2, 500, 128, dtype=torch.float16, device=device)
    indices = torch.randint(500, (3, 192), dtype=torch.int32, device=device)
    indices[0, 100:] = indices[1, :70] = -1
    out = attention_sparse(64, 128, 192)(q, k, v, indices)
    torch.testing.assert_close(out.float(), reference(q, k, v, indices), rtol=1e-2, atol=2e-3)
    print("sparse attention matches torch")


if __name__ == "__main__":
    main()
