"""C = cat(A of all ranks) @ B, where a tile starts as soon as its rows have arrived.

A side stream fetches the other ranks' shards and sets a flag after each, while the GEMM runs.
"""

import torch

import tileweave
import tileweave.language as T
from tileweave.distributed import copy, set_signal


@tileweave.jit
def matmul_as_shards_arrive(ranks: int, rows: int, N: int, K: int, tile: int = 64):
    if rows % tile:
        raise ValueError(f"a shard of {rows} rows is no whole number of tiles of {tile}")
    M = ranks * rows

    @T.prim_func
    def kernel(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        arrived: T.Tensor((ranks,), "int32"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(N, tile), M // tile, threads=128) as (bx, by):
            a, b = T.alloc_shared((tile, tile), "float16"), T.alloc_shared((tile, tile), "float16")
            c = T.alloc_fragment((tile, tile), "float32")
            # Blocks start in order, so the first ones get the rows that are here already.
            first_row = (by + T.int32(T.get_rank()) * (rows // tile)) % (M // tile) * tile
            if T.get_thread_binding() == 0:
                T.wait_eq(arrived[first_row // rows], 1)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, tile), num_stages=3):
                T.copy(A[first_row, k * tile], a)
                T.copy(B[k * tile, bx * tile], b)
                T.gemm(a, b, c)
            T.copy(c, C[first_row, bx * tile])

    return kernel


def operands(rank, rows=64, N=64, K=128):
    generator = torch.Generator().manual_seed(rank)
    return torch.randn(rows, K, generator=generator).half(), torch.randn(K, N, generator=generator).half()


def rank_main(world):
    mine, b = (operand.to(world.device) for operand in operands(world.rank))
    (rows, K), N = mine.shape, b.shape[1]
    kernel = matmul_as_shards_arrive(world.size, rows, N, K)
    shards = world.allocator.tensor((world.size, rows, K), torch.float16, return_peers=True)
    arrived = world.allocator.tensor(world.size, torch.int32)
    a, c = shards[world.rank], b.new_empty(world.size * rows, N)
    a[world.rank] = mine
    set_signal(arrived[world.rank], 1)
    world.barrier()

    with world.side_stream():
        for step in range(1, world.size):
            peer = (world.rank + step) % world.size
            copy(shards[peer][peer], a[peer])
            set_signal(arrived[peer], 1)
    kernel(a.view(-1, K), b, arrived, c)
    return c.cpu()


def main(ranks=4):
    a = torch.cat([operands(rank)[0] for rank in range(ranks)]).float()
    for rank, c in enumerate(tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 20)):
        torch.testing.assert_close(c.float(), a @ operands(rank)[1].float(), rtol=1e-2, atol=1e-2)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
