"""One product twice: with the rows of A gathered on the way in, and with the sum over K scattered on the way out."""

import torch

import tileweave
from tileweave import ops


def rank_main(world):
    seeded = torch.Generator().manual_seed(0)
    a = torch.randn(50 * world.size, 24 * world.size, generator=seeded).to(world.device)
    b = torch.randn(24 * world.size, 40 * world.size, generator=seeded).to(world.device)

    def mine(x, dim):
        return x.chunk(world.size, dim)[world.rank]

    columns = ops.all_gather_matmul(world, mine(a, 0), mine(b, 1))
    torch.testing.assert_close(columns, mine(a @ b, 1), rtol=1e-4, atol=1e-4)
    rows = ops.matmul_reduce_scatter(world, mine(a, 1), mine(b, 0))
    torch.testing.assert_close(rows, mine(a @ b, 0), rtol=1e-4, atol=1e-4)


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
