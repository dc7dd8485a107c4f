"""The k largest values of each row and their columns, as a router of experts needs them. Ties go to the left."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-2, -1])
def top_k(M, N, k, block_M=8, threads=128):
    @T.prim_func
    def select(X: T.Tensor((M, N), "float32"), Values: T.Tensor((M, k), "float32"), Columns: T.Tensor((M, k), "int32")):
        with T.Kernel(T.ceildiv(M, block_M), threads=threads) as bx:
            rows = T.alloc_fragment((block_M, N), "float32")
            mine = slice(bx * block_M, (bx + 1) * block_M)
            T.copy(X[mine, :], rows)
            T.topk(rows, Values[mine, :], Columns[mine, :])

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
