"""An all-gather that sends each piece to another node only once.

A rank swaps its piece with the ranks that have its place on the other nodes, and then spreads those pieces over its own
node. The first step takes the SHMEM family and its heap, and the second the peer family and the node's.
"""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def all_gather(nodes: int, local_size: int, n: int):
    @T.prim_func
    def kernel(
        mine: T.Tensor((n,), "float32"),
        pieces: T.Tensor((nodes, n), "float32"),
        arrived: T.Tensor((nodes,), "uint64"),
        gathered: T.Tensor((nodes, local_size, n), "float32"),
    ):
        with T.Kernel(nodes, threads=128) as other:
            node, local_rank = T.get_pe() // local_size, T.int32(T.get_rank())
            place, flag = T.address_of(pieces[node, 0]), T.address_of(arrived[node])
            counterpart = other * local_size + local_rank
            T.putmem_signal_nbi_block(place, T.address_of(mine), n * 4, flag, 1, T.Amo.SIGNAL_SET, counterpart)
            T.signal_wait_until(T.address_of(arrived[other]), T.CmpType.EQ, 1)
            for peer in T.serial(local_size):
                T.put_block(T.address_of(pieces[other, 0]), T.address_of(gathered[other, local_rank, 0]), n, peer)

    return kernel


def piece(rank, n):
    return torch.randn(n, generator=torch.Generator().manual_seed(rank))


def rank_main(world, n=2):
    pieces = world.shmem_allocator.tensor((world.nodes, n), torch.float32)
    arrived = world.shmem_allocator.tensor(world.nodes, torch.uint64)
    gathered = world.allocator.tensor((world.nodes, world.local_size, n), torch.float32)
    all_gather(world.nodes, world.local_size, n)(piece(world.rank, n).to(world.device), pieces, arrived, gathered)
    world.barrier()
    expected = torch.cat([piece(rank, n) for rank in range(world.size)])
    torch.testing.assert_close(gathered.cpu().flatten(), expected, rtol=0, atol=0)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, nodes=2, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
