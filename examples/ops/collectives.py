"""The four plain collectives. Every rank makes the same whole input, so that each can check its own result."""

import torch

import tileweave
from tileweave import ops


def rank_main(world):
    seeded = torch.Generator().manual_seed(0)
    xs = torch.randn(world.size, 3 * world.size, 40, generator=seeded).to(world.device)
    x, mine = xs[world.rank], slice(3 * world.rank, 3 * world.rank + 3)

    torch.testing.assert_close(ops.all_gather(world, x), xs.flatten(0, 1))
    torch.testing.assert_close(ops.reduce_scatter(world, x), xs.sum(0)[mine])
    torch.testing.assert_close(ops.all_reduce(world, x), xs.sum(0))
    torch.testing.assert_close(ops.all_to_all(world, x), xs[:, mine].flatten(0, 1))

    # With uneven splits: rank p gets p rows from each rank.
    splits = list(range(world.size))
    first = sum(splits[: world.rank])
    arrived = ops.all_to_all(world, x[: sum(splits)], splits, output_splits=[world.rank] * world.size)
    torch.testing.assert_close(arrived, xs[:, first : first + world.rank].flatten(0, 1))


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
