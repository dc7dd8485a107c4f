"""Causal attention with grouped heads on two packed sequences, which are dealt to the ranks in a zig-zag."""

import torch

import tileweave
from tileweave import ops


def attend(q, k, v):
    heads_first = (x.float().transpose(0, 1) for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True)
    return out.transpose(0, 1)


def rank_main(world):
    seeded, chunks = torch.Generator().manual_seed(0), 2 * world.size
    lengths = [9 * chunks, 4 * chunks]
    q, k, v = ([torch.randn(n, heads, 32, generator=seeded).half() for n in lengths] for heads in (4, 2, 2))

    def mine(sequences):
        parts = [x.chunk(chunks)[chunk] for x in sequences for chunk in (world.rank, chunks - 1 - world.rank)]
        return torch.cat(parts).to(world.device)

    cu_seqlens_k = torch.tensor([0, *lengths]).cumsum(0).to(world.device)
    cu_seqlens_q = cu_seqlens_k // world.size
    out = ops.sequence_parallel_attention(
        world, mine(q), mine(k), mine(v), cu_seqlens_q, cu_seqlens_k, causal=True, zigzag=True
    )
    torch.testing.assert_close(out.float(), mine(map(attend, q, k, v)), rtol=1e-2, atol=1e-2)


def main(ranks=4):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 24)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
