"""Every rank ends with all ranks' rows: a block stages some rows in shared memory, and puts them to one peer."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def all_gather(ranks: int, rows: int, N: int, rows_per_block: int = 4):
    @T.prim_func
    def kernel(mine: T.Tensor((rows, N), "float16"), gathered: T.Tensor((ranks * rows, N), "float16")):
        with T.Kernel(T.ceildiv(rows, rows_per_block), ranks - 1, threads=128) as (block, step):
            staged = T.alloc_shared((rows_per_block, N), "float16")
            first = block * rows_per_block
            count = T.min(rows_per_block, rows - first)  # The next rank's rows follow directly.
            T.copy(mine[first, 0], staged)
            place = T.address_of(gathered[T.get_pe() * rows + first, 0])
            T.putmem_nbi_block(place, T.address_of(staged), count * N * 2, (T.get_pe() + 1 + step) % ranks)

    return kernel


def rank_main(world, M=240, N=200):
    if M % world.size:
        raise ValueError(f"{M} rows cannot be spread evenly over {world.size} ranks")
    rows = M // world.size
    everything = torch.randn(M, N, generator=torch.Generator(world.device).manual_seed(0), device=world.device).half()
    mine = everything[world.rank * rows : (world.rank + 1) * rows]
    gathered = world.shmem_allocator.tensor((M, N), torch.float16)
    gathered[world.rank * rows : (world.rank + 1) * rows] = mine
    all_gather(world.size, rows, N)(mine, gathered)
    world.barrier()  # Only now have the other ranks' rows arrived.
    torch.testing.assert_close(gathered, everything, rtol=0, atol=0)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
