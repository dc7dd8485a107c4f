"""A mixture of experts: tokens go to their experts' ranks, are weighted there, and are added up on their return."""

import torch

import tileweave
from tileweave import ops


def apply(experts, x, topk_idx, topk_weights):
    """An index of -1 comes with a weight of 0."""
    return torch.einsum("th,tkhg,tk->tg", x, experts[topk_idx], topk_weights)


def rank_main(world):
    count = 2 * world.size
    experts = torch.randn(count, 16, 16, generator=torch.Generator().manual_seed(0)).to(world.device)
    x = torch.randn(20, 16, device=world.device)
    topk_weights, topk_idx = torch.randn(20, count, device=world.device).softmax(dim=1).topk(2)

    recv_x, recv_idx, recv_weights, _, handle = ops.moe_dispatch(world, x, topk_idx, topk_weights, count)
    partial = apply(experts.chunk(world.size)[world.rank], recv_x, recv_idx, recv_weights)
    y = ops.moe_combine(world, partial, handle)
    torch.testing.assert_close(y, apply(experts, x, topk_idx, topk_weights), rtol=1e-4, atol=1e-4)


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
