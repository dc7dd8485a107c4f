"""Rows that are sorted by expert go to the ranks that hold those experts. Only the kernel knows how many."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def all_to_all(ranks: int, rows: int, hidden: int, experts: int):
    per_rank = experts // ranks

    @T.prim_func
    def kernel(
        outbox: T.Tensor((rows, hidden), "float16"),
        splits_cumsum: T.Tensor((experts + 1,), "int32"),
        inbox: T.Tensor((ranks, rows, hidden), "float16"),  # Each sender has an area, a count and a flag of its own.
        counts: T.Tensor((ranks,), "int32"),
        arrived: T.Tensor((ranks,), "uint64"),
    ):
        with T.Kernel(ranks, threads=128) as peer:
            T.annotate_min_blocks_per_sm(1)  # So few blocks need not save registers.
            me, first = T.get_pe(), splits_cumsum[peer * per_rank]
            count = splits_cumsum[(peer + 1) * per_rank] - first
            T.putmem_nbi_block(T.address_of(inbox[me, 0, 0]), T.address_of(outbox[first, 0]), count * hidden * 2, peer)
            if T.get_thread_binding() == 0:
                T.int_p(T.address_of(counts[me]), count, peer)
                T.fence()
                T.signal_op(T.address_of(arrived[me]), 1, T.Amo.SIGNAL_SET, peer)
                T.signal_wait_until(T.address_of(arrived[peer]), T.CmpType.EQ, 1)

    return kernel


def routed(rank, tokens, hidden, experts, topk):
    """A row for each token and chosen expert, sorted by expert, and where each expert's rows start."""
    generator = torch.Generator().manual_seed(rank)
    x = torch.randn(tokens, hidden, generator=generator).half()
    chosen = torch.rand(tokens, experts, generator=generator).topk(topk).indices.flatten()
    starts = torch.cat([chosen.new_zeros(1), chosen.bincount(minlength=experts).cumsum(0)]).int()
    return x[chosen.argsort(stable=True) // topk], starts


def rank_main(world, tokens=8, hidden=64, experts=128, topk=8):
    if experts % world.size:
        raise ValueError(f"{experts} experts cannot be spread evenly over {world.size} ranks")
    heap, rows = world.shmem_allocator, tokens * topk
    sent = [routed(rank, tokens, hidden, experts, topk) for rank in range(world.size)]
    # A network card can send straight from the heap.
    outbox = heap.tensor((rows, hidden), torch.float16).copy_(sent[world.rank][0])
    inbox = heap.tensor((world.size, rows, hidden), torch.float16)
    counts, arrived = heap.tensor(world.size, torch.int32), heap.tensor(world.size, torch.uint64)
    all_to_all(world.size, rows, hidden, experts)(outbox, sent[world.rank][1].to(world.device), inbox, counts, arrived)

    received = [area[:count] for area, count in zip(inbox.cpu(), counts.tolist(), strict=True)]
    first, end = (experts // world.size * rank for rank in (world.rank, world.rank + 1))
    torch.testing.assert_close(received, [x[starts[first] : starts[end]] for x, starts in sent], rtol=0, atol=0)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
