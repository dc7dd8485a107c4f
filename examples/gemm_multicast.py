"""C = A @ B, scheduled by hand. Two blocks, one above the other, share each tile of B through TMA multicast."""

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes

PAIR = 2
CONSUMER_WARPS = 8


@tileweave.jit(out_idx=[-1])
def matmul_multicast(M, N, K, pairs=66, stages=4, pieces=2, panel=8, dtype="float16", block_K=64):
    """`pairs` of blocks loop over the tiles, `panel` rows of pairs at a time. A tile of C leaves in `pieces` parts."""
    block_M, block_N = 128, 256
    rows, columns, steps = T.ceildiv(M, PAIR * block_M), T.ceildiv(N, block_N), T.ceildiv(K, block_K)
    pairs = min(pairs, rows * columns)
    width = block_N // pieces
    by_rows = T.GemmWarpPolicy.FullRow

    @T.macro
    def corner(item, rank):
        first = item // (panel * columns) * panel
        within = item - first * columns
        height = panel if rows % panel == 0 else T.min(rows - first, panel)
        return ((first + within % height) * PAIR + rank) * block_M, within // height * block_N

    @T.prim_func
    def gemm_multicast(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.ClusterKernel(pairs * PAIR, cluster_dims=PAIR, threads=384) as block:
            A_ring = T.alloc_shared((stages, block_M, block_K), dtype)
            B_ring = T.alloc_shared((stages, block_K, block_N), dtype)
            C_tile = T.alloc_shared((block_M, width), dtype)
            acc = T.alloc_fragment((block_M, block_N), "float32")
            full = T.alloc_barrier([32] * stages)
            empty = T.alloc_cluster_barrier([PAIR * CONSUMER_WARPS] * stages)

            tx, lane, rank = T.get_thread_binding(), T.get_lane_idx(), T.block_rank_in_cluster()
            pair = block // PAIR
            tiles = T.ceildiv(rows * columns - pair, pairs)

            if tx < 128:
                T.dec_max_nreg(40)
                if tx < 32:
                    for tile in T.serial(tiles):
                        row, column = corner(tile * pairs + pair, rank)
                        for k in T.unroll(steps, unroll_factor=1):
                            step = tile * steps + k
                            slot, depth = step % stages, k * block_K
                            T.barrier_wait(empty[slot], (step // stages + 1) % 2)
                            A_part = A[row : row + block_M, depth : depth + block_K]
                            B_part = B[depth : depth + block_K, column : column + block_N]
                            T.tma_copy(A_part, A_ring[slot, :, :], barrier=full[slot])
                            T.tma_copy(B_part, B_ring[slot, :, :], barrier=full[slot], cluster_mask=3)
                            T.barrier_arrive(full[slot])
            else:
                T.inc_max_nreg(232)
                for tile in T.serial(tiles):
                    for k in T.unroll(steps, unroll_factor=1):
                        step = tile * steps + k
                        slot = step % stages
                        T.barrier_wait(full[slot], step // stages % 2)
                        a, b = A_ring[slot, :, :], B_ring[slot, :, :]
                        T.gemm(a, b, acc, policy=by_rows, clear_accum=k == 0, wg_wait=-1)
                        T.wait_wgmma(1)
                        # Each warp tells both blocks that it has finished with the slot before this one.
                        if k > 0 and lane < PAIR:
                            T.mbarrier_arrive(empty[(step - 1) % stages], cta_id=lane)
                    T.wait_wgmma(0)
                    if lane < PAIR:
                        T.mbarrier_arrive(empty[((tile + 1) * steps - 1) % stages], cta_id=lane)

                    row, column = corner(tile * pairs + pair, rank)
                    for piece in T.unroll(pieces):
                        first = piece * width
                        T.tma_store_wait(0)
                        T.copy(acc[:, first : first + width], C_tile)
                        T.tma_copy(C_tile, C[row, column + first])
                T.tma_store_wait(0)
            T.cluster_sync()  # Neither block leaves while the other may still arrive on its barriers.

    return gemm_multicast


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a = torch.randn(300, 200, dtype=torch.float16, device=device)
    b = torch.randn(200, 264, dtype=torch.float16, device=device)
    # Some cards have only 99 KiB.
    tiles = {} if get_shared_memory_bytes() > 200 << 10 else {"block_K": 32, "stages": 3, "pieces": 4}
    c = matmul_multicast(300, 264, 200, pairs=3, **tiles)(a, b)
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=1e-3, atol=1e-2)
    print("multicast GEMM matches torch")


if __name__ == "__main__":
    main()
