"""Rotary position embedding: element j of a head turns together with element j + dim / 2."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def rope(heads, dim, threads=128, dtype="float16"):
    tokens, longest, half = *T.dynamic("tokens, longest"), dim // 2

    @T.prim_func
    def rotate(
        X: T.Tensor((tokens, heads, dim), dtype),
        Positions: T.Tensor((tokens,), "int32"),
        Cos: T.Tensor((longest, half), "float32"),
        Sin: T.Tensor((longest, half), "float32"),
        Y: T.Tensor((tokens, heads, dim), dtype),
    ):
        with T.Kernel(tokens, threads=threads) as token:
            position = Positions[token]
            for head, j in T.Parallel(heads, half):
                x, y = X[token, head, j], X[token, head, half + j]
                cos, sin = Cos[position, j], Sin[position, j]
                Y[token, head, j] = x * cos - y * sin
                Y[token, head, half + j] = y * cos + x * sin

    return rotate


def tables(longest, dim, theta, device):
    """The cosine and sine of each position's angle for each pair."""
    frequencies = theta ** -(torch.arange(0, dim, 2, device=device) / dim)
    angles = torch.arange(longest, device=device)[:, None] * frequencies
    return angles.cos(), angles.sin()


def reference(x, positions, cos, sin):
    first, second = x.float().chunk(2, dim=2)
    cos, sin = cos[positions, None], sin[positions, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=2)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(20, 6, 64, dtype=torch.float16, device=device)
    angles = torch.randint(100, (20,), dtype=torch.int32, device=device), *tables(100, 64, 1e4, device)
    torch.testing.assert_close(rope(6, 64)(x, *angles).float(), reference(x, *angles), rtol=1e-3, atol=1e-3)
    print("rope matches torch")


if __name__ == "__main__":
    main()
