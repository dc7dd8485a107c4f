"""C = A + B: the smallest useful kernel, in the eager style, where a call compiles and launches."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def add(A, B, block: int = 2048, threads: int = 256, dtype: T.dtype = T.float16):
    n = T.dynamic("n")  # One compiled kernel serves every length.
    A: T.Tensor((n,), dtype)
    B: T.Tensor((n,), dtype)
    C = T.empty((n,), dtype)

    with T.Kernel(T.ceildiv(n, block), threads=threads) as bx:
        for i in T.Parallel(block):
            # Accesses past a tensor's end are dropped, so the last block needs no test.
            C[bx * block + i] = A[bx * block + i] + B[bx * block + i]
    return C


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for n in (5000, 4096, 3):
        a, b = (torch.randn(n, dtype=torch.float16, device=device) for _ in range(2))
        torch.testing.assert_close(add(a, b), a + b, rtol=0, atol=0)
    print("add matches torch")


if __name__ == "__main__":
    main()
