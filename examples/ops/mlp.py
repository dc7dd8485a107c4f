"""A tensor-parallel MLP block: each rank has some of the tokens before and after, and some hidden features between."""

import torch

import tileweave
from tileweave import ops


def mlp(x, up, down):
    return x + torch.nn.functional.gelu(x @ up) @ down


def sharded_mlp(world, x, up, down):
    hidden = torch.nn.functional.gelu(ops.all_gather_matmul(world, x, up))
    return x + ops.matmul_reduce_scatter(world, hidden, down)


def rank_main(world):
    seeded = torch.Generator().manual_seed(0)
    tokens, width, hidden = 40 * world.size, 64, 72 * world.size
    x = torch.randn(tokens, width, generator=seeded).half()
    up = (torch.randn(width, hidden, generator=seeded) / width**0.5).half()
    down = (torch.randn(hidden, width, generator=seeded) / hidden**0.5).half()

    def mine(whole, dim):
        return whole.chunk(world.size, dim)[world.rank].to(world.device)

    y = sharded_mlp(world, mine(x, 0), mine(up, 1), mine(down, 0))
    torch.testing.assert_close(y.float(), mine(mlp(x.float(), up.float(), down.float()), 0), rtol=1e-2, atol=1e-2)


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
