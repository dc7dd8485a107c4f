"""Attention with the sequence spread over the ranks: they trade it for whole heads, attend, and trade back."""

import torch

import tileweave
from tileweave import ops


def rank_main(world):
    attend = torch.nn.functional.scaled_dot_product_attention
    seeded = torch.Generator().manual_seed(0)
    qkv = torch.randn(3, 2, 10 * world.size, 2 * world.size, 32, generator=seeded)  # Each is [B, S, H, D].

    def mine(x):
        return x.chunk(world.size, dim=1)[world.rank].to(world.device)

    q, k, v = (ops.sequence_to_heads(world, mine(x), transpose=True) for x in qkv)
    out = ops.heads_to_sequence(world, attend(q, k, v, is_causal=True))
    expected = attend(*qkv.transpose(2, 3), is_causal=True).transpose(1, 2)
    torch.testing.assert_close(out, mine(expected), rtol=1e-3, atol=1e-3)


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
