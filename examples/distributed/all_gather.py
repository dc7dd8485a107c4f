"""Every rank ends with all ranks' rows: each block puts some of its rank's rows in their place on one peer."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def all_gather(ranks: int, rows: int, columns: int, rows_per_block: int = 4):
    @T.prim_func
    def kernel(mine: T.Tensor((rows, columns), "float16"), gathered: T.Tensor((ranks * rows, columns), "float16")):
        with T.Kernel(T.ceildiv(rows, rows_per_block), ranks, threads=128) as (block, peer):
            first = block * rows_per_block
            # A put stops at the end of either tensor, so the last block needs no test.
            place = T.address_of(gathered[T.get_rank() * rows + first, 0])
            T.put_block(T.address_of(mine[first, 0]), place, rows_per_block * columns, dst_pe=peer)

    return kernel


def shard(rank, rows=30, columns=200):
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(rank)).half()


def rank_main(world):
    mine = shard(world.rank).to(world.device)
    rows, columns = mine.shape
    gathered = world.allocator.tensor((world.size * rows, columns), torch.float16)
    all_gather(world.size, rows, columns)(mine, gathered)
    world.barrier()  # Only now have the other ranks' rows arrived.
    return gathered.cpu()


def main(ranks=4):
    expected = torch.cat([shard(rank) for rank in range(ranks)])
    for gathered in tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 20):
        torch.testing.assert_close(gathered, expected, rtol=0, atol=0)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
