"""C = cat(A of all ranks) @ B, where a tile starts as soon as its rows have arrived.

A side stream fetches the other ranks' shards and sets a flag after each, while the GEMM runs.
"""

import torch

import tileweave
import tileweave.language as T
from tileweave.distributed import copy, set_signal


@tileweave.jit
def matmul_as_shards_arrive(ranks: int, rows: int, N: int, K: int, tile: int = 64):
    M = ranks * rows
    tiles = T.ceildiv(M, tile)

    @T.prim_func
    def kernel(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        arrived: T.Tensor((ranks,), "int32"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(N, tile), tiles, threads=128) as (bx, by):
            a, b = T.alloc_shared((tile, tile), "float16"), T.alloc_shared((tile, tile), "float16")
            c = T.alloc_fragment((tile, tile), "float32")
            # Blocks start in order, so the first ones get the rows that are here already.
            first_row = (by + T.int32(T.get_rank()) * rows // tile) % tiles * tile
            if T.get_thread_binding() == 0:
                # A tile may span several shards.
                for shard in T.serial(first_row // rows, T.ceildiv(T.min(first_row + tile, M), rows)):
                    T.wait_eq(arrived[shard], 1)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, tile), num_stages=3):
                T.copy(A[first_row, k * tile], a)
                T.copy(B[k * tile, bx * tile], b)
                T.gemm(a, b, c)
            T.copy(c, C[first_row, bx * tile])

    return kernel


def operands(rank, rows=40, N=64, K=128):
    generator = torch.Generator().manual_seed(rank)
    return torch.randn(rows, K, generator=generator).half(), torch.randn(K, N, generator=generator).half()


def rank_main(world):
    rank, ranks = world.local_rank, world.local_size
    mine, b = (operand.to(world.device) for operand in operands(rank))
    (rows, K), N = mine.shape, b.shape[1]
    kernel = matmul_as_shards_arrive(ranks, rows, N, K)
    shards = world.allocator.tensor((ranks, rows, K), torch.float16, return_peers=True)
    arrived = world.allocator.tensor(ranks, torch.int32)
    a, c = shards[rank], b.new_empty(ranks * rows, N)
    a[rank] = mine
    set_signal(arrived[rank], 1)
    world.barrier()

    with world.side_stream():
        for step in range(1, ranks):
            peer = (rank + step) % ranks
            copy(shards[peer][peer], a[peer])
            set_signal(arrived[peer], 1)
    kernel(a.view(-1, K), b, arrived, c)

    expected = torch.cat([operands(peer)[0] for peer in range(ranks)]).float() @ b.cpu().float()
    torch.testing.assert_close(c.cpu().float(), expected, rtol=1e-2, atol=1e-2)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
