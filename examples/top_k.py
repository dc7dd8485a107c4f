"""The k largest values of each row and their columns, as a router of experts needs them. Ties go to the left.

As in T.reduce_max, a NaN counts as a missing value. A row with fewer than k values is padded with -inf and column N.
"""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-2, -1])
def top_k(M, N, k, block_M=16, threads=128):
    @T.prim_func
    def select(X: T.Tensor((M, N), "float32"), Values: T.Tensor((M, k), "float32"), Columns: T.Tensor((M, k), "int32")):
        with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
            rows = T.alloc_fragment((block_M, N), "float32")
            candidates = T.alloc_fragment((block_M, N), "int32")
            peak = T.alloc_fragment((block_M,), "float32")
            winner = T.alloc_fragment((block_M,), "int32")

            T.copy(X[bx * block_M, 0], rows)
            for rank in T.serial(k):
                T.reduce_max(rows, peak, dim=1)
                for i, j in T.Parallel(block_M, N):
                    candidates[i, j] = j if rows[i, j] == peak[i] else N
                T.reduce_min(candidates, winner, dim=1)
                for i, j in T.Parallel(block_M, N):
                    if j == winner[i]:
                        rows[i, j] = float("nan")  # Maxima skip it, and it equals nothing.
                for i in T.Parallel(block_M):
                    Values[bx * block_M + i, rank] = peak[i]
                    Columns[bx * block_M + i, rank] = winner[i]

    return select


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(50, 160, device=device)
    x[0, 2:] = -torch.inf
    values, columns = top_k(50, 160, 6)(x)
    expected = x.sort(dim=1, descending=True, stable=True)
    assert torch.equal(values, expected.values[:, :6])
    assert torch.equal(columns.long(), expected.indices[:, :6])
    print("top-k matches torch")


if __name__ == "__main__":
    main()
