"""A @ B.T on a square grid of ranks, by Cannon's algorithm and by SUMMA. Their ranks start with different blocks."""

import torch

import tileweave
from tileweave import ops


def rank_main(world):
    side = round(world.size**0.5)
    i, j = divmod(world.rank, side)
    a, b = torch.randn(2, 48 * side, 32 * side, generator=torch.Generator().manual_seed(0)).to(world.device)

    def block(x, row, column):
        return x.chunk(side, 0)[row].chunk(side, 1)[column]

    k = (i + j) % side
    by_cannon = ops.cannon_matmul(world, block(a, i, k), block(b, j, k))
    by_summa = ops.summa_matmul(world, block(a, i, j), block(b, j, i))
    for c in (by_cannon, by_summa):
        torch.testing.assert_close(c, block(a @ b.T, i, j), rtol=1e-4, atol=1e-4)


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
