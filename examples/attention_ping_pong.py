"""Flash attention, scheduled by hand. One warp group loads; two take turns on the tensor cores, so that the softmax of
each runs under the products of the other."""

import math

import torch

import tileweave
import tileweave.language as T
from tileweave.utils.device import get_shared_memory_bytes

ROWS, KEYS = 64, 128  # Of queries for each consumer, and of keys in a tile.
FIRST_TURN = 1  # The named barrier on which consumer 0 waits for its turn. That of consumer 1 is the next.


@tileweave.jit(out_idx=[-1], pass_configs={tileweave.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention_ping_pong(batch, heads, length, dim, stages=2, dtype="float16"):
    if length % KEYS != 0 or stages < 2:
        raise ValueError(f"the length must be a multiple of {KEYS}, and there must be at least two stages")
    shape = (batch, heads, length, dim)
    steps = length // KEYS
    scale = math.log2(math.e) / math.sqrt(dim)  # exp(x) is exp2(x * log2(e))
    by_rows = T.GemmWarpPolicy.FullRow

    @T.macro
    def load(tensor, b, head, k, ring, full, empty):
        slot = k % stages
        T.barrier_wait(empty[slot], (k // stages + 1) % 2)
        T.tma_copy(tensor[b, head, k * KEYS : (k + 1) * KEYS, :], ring[slot, :, :], barrier=full[slot])
        T.barrier_arrive(full[slot])

    @T.macro
    def softmax_step(scores, peak, old_peak, decay, row_sum, total):
        T.copy(peak, old_peak)
        T.reduce_max(scores, peak, dim=1, clear=False)
        for i in T.Parallel(ROWS):
            decay[i] = T.exp2((old_peak[i] - peak[i]) * scale)
        for i, j in T.Parallel(ROWS, KEYS):
            scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
        T.reduce_sum(scores, row_sum, dim=1)
        for i in T.Parallel(ROWS):
            total[i] = total[i] * decay[i] + row_sum[i]

    @T.macro
    def consume(group, Q_tile, K_ring, V_ring, Q_full, K_full, K_empty, V_full, V_empty):
        """Leaves the group's result in place of its queries."""
        scores = T.alloc_fragment((ROWS, KEYS), "float32")
        weights = T.alloc_fragment((ROWS, KEYS), dtype)
        acc = T.alloc_fragment((ROWS, dim), "float32")
        peak = T.alloc_fragment((ROWS,), "float32")
        old_peak = T.alloc_fragment((ROWS,), "float32")
        decay = T.alloc_fragment((ROWS,), "float32")
        row_sum = T.alloc_fragment((ROWS,), "float32")
        total = T.alloc_fragment((ROWS,), "float32")
        leads_warp = T.get_thread_binding() % 32 == 0

        T.set_max_nreg(240, 1)
        T.clear(acc)
        T.clear(total)
        T.fill(peak, -1e30)  # Finite, so that a tile whose scores are all -inf gives weights of 0 and not NaN.
        T.barrier_wait(Q_full[0], 0)
        T.barrier_wait(K_full[0], 0)
        if group == 1:
            T.sync_threads(FIRST_TURN + group, 256)
        T.gemm(Q_tile, K_ring[0, :, :], scores, transpose_B=True, policy=by_rows, clear_accum=True, wg_wait=-1)
        T.named_barrier_arrive(FIRST_TURN + 1 - group, 256)
        T.wait_wgmma(0)
        if leads_warp:
            T.barrier_arrive(K_empty[0])
        softmax_step(scores, peak, old_peak, decay, row_sum, total)
        T.copy(scores, weights)
        if steps > 1:
            T.barrier_wait(K_full[1], 0)

        # One turn starts the next tile's scores and this tile's values.
        for k in T.serial(steps - 1):
            ahead, slot = (k + 1) % stages, k % stages
            T.sync_threads(FIRST_TURN + group, 256)
            T.gemm(Q_tile, K_ring[ahead, :, :], scores, transpose_B=True, policy=by_rows, clear_accum=True, wg_wait=-1)
            for i, j in T.Parallel(ROWS, dim):
                acc[i, j] *= decay[i]
            T.barrier_wait(V_full[slot], k // stages % 2)
            T.gemm(weights, V_ring[slot, :, :], acc, policy=by_rows, wg_wait=-1)
            T.named_barrier_arrive(FIRST_TURN + 1 - group, 256)

            T.wait_wgmma(1)
            if leads_warp:
                T.barrier_arrive(K_empty[ahead])
            softmax_step(scores, peak, old_peak, decay, row_sum, total)
            # The assembler moves no wait across this one's loop, so the softmax stays under the second product.
            if k + 2 < steps:
                T.barrier_wait(K_full[(k + 2) % stages], (k + 2) // stages % 2)
            T.wait_wgmma(0)
            if leads_warp:
                T.barrier_arrive(V_empty[slot])
            T.copy(scores, weights)

        for i, j in T.Parallel(ROWS, dim):
            acc[i, j] *= decay[i]
        T.barrier_wait(V_full[(steps - 1) % stages], (steps - 1) // stages % 2)
        if group == 0:
            T.sync_threads(FIRST_TURN, 256)  # The last turn that the other group hands over.
        T.gemm(weights, V_ring[(steps - 1) % stages, :, :], acc, policy=by_rows, wg_wait=-1)
        T.wait_wgmma(0)
        for i, j in T.Parallel(ROWS, dim):
            acc[i, j] *= 1.0 / total[i] if total[i] > 0 else 0
        T.copy(acc, Q_tile)

    @T.prim_func
    def ping_pong(
        Q: T.Tensor(shape, dtype), K: T.Tensor(shape, dtype), V: T.Tensor(shape, dtype), Out: T.Tensor(shape, dtype)
    ):
        with T.Kernel(length // (2 * ROWS), heads, batch, threads=384) as (bx, head, b):
            Q_upper = T.alloc_shared((ROWS, dim), dtype)
            Q_lower = T.alloc_shared((ROWS, dim), dtype)
            K_ring = T.alloc_shared((stages, KEYS, dim), dtype)
            V_ring = T.alloc_shared((stages, KEYS, dim), dtype)
            Q_full = T.alloc_barrier([32])
            K_full = T.alloc_barrier([32] * stages)
            V_full = T.alloc_barrier([32] * stages)
            K_empty = T.alloc_barrier([8] * stages)
            V_empty = T.alloc_barrier([8] * stages)
            tx = T.get_thread_binding()
            upper, lower = bx * 2 * ROWS, (bx * 2 + 1) * ROWS

            if tx < 128:
                T.set_max_nreg(24, 0)
                if tx < 32:
                    T.tma_copy(Q[b, head, upper : upper + ROWS, :], Q_upper, barrier=Q_full[0])
                    T.tma_copy(Q[b, head, lower : lower + ROWS, :], Q_lower, barrier=Q_full[0])
                    T.barrier_arrive(Q_full[0])
                    load(K, b, head, 0, K_ring, K_full, K_empty)
                    for k in T.serial(steps):  # In the order of their use: the keys are one tile ahead.
                        if k + 1 < steps:
                            load(K, b, head, k + 1, K_ring, K_full, K_empty)
                        load(V, b, head, k, V_ring, V_full, V_empty)
            elif tx < 256:
                consume(0, Q_upper, K_ring, V_ring, Q_full, K_full, K_empty, V_full, V_empty)
                T.tma_copy(Q_upper, Out[b, head, upper : upper + ROWS, :])
                T.tma_store_wait(0)
            else:
                consume(1, Q_lower, K_ring, V_ring, Q_full, K_full, K_empty, V_full, V_empty)
                T.tma_copy(Q_lower, Out[b, head, lower : lower + ROWS, :])
                T.tma_store_wait(0)

    return ping_pong


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dim = 128 if get_shared_memory_bytes() > 200 << 10 else 64  # Some cards have only 99 KiB.
    q, k, v = torch.randn(3, 1, 1, 512, dim, dtype=torch.float16, device=device)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(attention_ping_pong(1, 1, 512, dim)(q, k, v).float(), expected, rtol=1e-2, atol=2e-3)
    print("ping-pong attention matches torch")


if __name__ == "__main__":
    main()
