"""Checks and times the operators of tileweave.ops, each beside what it must keep up with.

With a GPU for each rank they are processes, and NCCL with cuBLAS or torch's attention joins the race. Otherwise they
are partitions of one GPU.
"""

import argparse
import functools
import math
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from timing import BURST_SECONDS, REST_PER_BURST

import tileweave
import tileweave.language as T
from tileweave import ops
from tileweave.ops._activations import Epilogue
from tileweave.ops._attention_tiles import attend, attention_tiling
from tileweave.ops._product_kernels import matmul_kernel
from tileweave.ops._tensor_parallel import _all_gather_matmul_backward, _matmul_reduce_scatter_backward
from tileweave.ops._tiles import Factor, Form, gemm_tiling
from tileweave.ops._workspace import Workspace

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from gemm import matmul

HEAP_BYTES = 2 << 30
MOST_CALLS = 512  # In one graph.


class Rank:
    """Every rank can make every other's operands, so each checks its own results without communicating."""

    def __init__(self, world, shrink=1, has_nccl=False):
        self.world, self.size, self.rank, self.shrink, self.has_nccl = world, world.size, world.rank, shrink, has_nccl

    def operands(self, *shape, seed=0, scale=1.0):
        def of_rank(rank):
            generator = torch.Generator(self.world.device).manual_seed(seed * self.size + rank)
            return torch.randn(shape, generator=generator, device=self.world.device, dtype=torch.float16) * scale

        return [of_rank(rank) for rank in range(self.size)]

    def sizes(self, *sizes):
        return [size // self.shrink for size in sizes]

    def mine(self, x, dim=0):
        return x.chunk(self.size, dim)[self.rank]

    def copy_of(self, nbytes):
        source = torch.randint(256, (nbytes,), dtype=torch.uint8, device=self.world.device)
        return functools.partial(torch.empty_like(source).copy_, source)

    def checked(self, expected, nccl, **contestants):
        contestants |= {"NCCL": nccl} if self.has_nccl and nccl else {}
        for name, work in contestants.items():
            error = (work().float() - expected.float()).norm() / expected.float().norm()
            if not error < 2e-3:
                raise RuntimeError(f"{name} is wrong by {error:.2g}")
        return contestants


def same_tiles(world, *pairs):
    """The products of these pairs by the operators' own local kernel, whose order of tiles suits a partition."""
    work = []
    for a, b in pairs:
        tiling = gemm_tiling(len(a), b.shape[1], a.dtype, Workspace.of(world).multiprocessors)
        kernel = matmul_kernel(Form(Factor(a.dtype), Factor(b.dtype), a.dtype, tiling), Epilogue(), False)
        work.append(functools.partial(kernel, a, b, *[None] * 4, a.new_empty(len(a), b.shape[1]), 0, 0))
    return {"alone_in_same_tiles": lambda: [each() for each in work]}


def nccl_gather(x):
    out = x.new_empty(dist.get_world_size() * len(x), *x.shape[1:])
    dist.all_gather_into_tensor(out, x)
    return out


def nccl_reduce_scatter(x):
    out = x.new_empty(len(x) // dist.get_world_size(), *x.shape[1:])
    dist.reduce_scatter_tensor(out, x)
    return out


def nccl_all_reduce(x):
    out = x.clone()
    dist.all_reduce(out)
    return out


def nccl_all_to_all(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    dist.all_to_all_single(out, x)
    return out


def through_slots(world, work):
    """As between processes, which can read each other's tensors in place only in the heap."""
    workspace = Workspace.of(world)

    def staged():
        shares_addresses, workspace.shares_addresses = workspace.shares_addresses, False
        result = work()
        workspace.shares_addresses = shares_addresses
        return result

    return staged


def collective(me, operator, nccl, xs, expected, nbytes, sums=False):
    x = xs[me.rank]
    contestants = {"ours": lambda: operator(me.world, x)}
    if not sums and Workspace.of(me.world).shares_addresses:
        contestants["through_slots"] = through_slots(me.world, contestants["ours"])
    elif not sums:
        in_heap = me.world.allocator.tensor(x.shape, x.dtype).copy_(x)
        contestants["from_the_heap"] = lambda: operator(me.world, in_heap)
    return me.checked(expected, lambda: nccl(x), **contestants) | {"copy": me.copy_of(nbytes)}


def all_gather(me):
    M, N = me.sizes(8192, 12288)
    xs = me.operands(M // me.size, N)
    return collective(me, ops.all_gather, nccl_gather, xs, torch.cat(xs), me.size * xs[0].nbytes)


def reduce_scatter(me):
    xs = me.operands(*me.sizes(8192, 8192))
    expected = sum(me.mine(x).float() for x in xs)
    return collective(me, ops.reduce_scatter, nccl_reduce_scatter, xs, expected, xs[0].nbytes, sums=True)


def all_reduce(me, shape=(8192, 8192), copies=2):
    """A long one is a reduce-scatter and an all-gather, so the copy has the bytes of both."""
    xs = me.operands(*me.sizes(*shape))
    expected = sum(x.float() for x in xs)
    return collective(me, ops.all_reduce, nccl_all_reduce, xs, expected, copies * xs[0].nbytes, sums=True)


def scale_all_reduce(me):
    """In place and of 64 MiB, so the values are zeros: repeated sums would overflow."""
    (length,) = me.sizes(32 << 20)

    @T.prim_func
    def summed(X: T.Tensor((length,), "float16")):
        with T.Kernel(device=me.size, block=1), T.Scale("device"):
            T.allreduce(X)

    xs, kernel = me.operands(length), tileweave.compile(summed)
    x = me.world.allocator.tensor(length, torch.float16).copy_(xs[me.rank])
    kernel(x)
    me.checked(sum(each.float() for each in xs), None, ours=lambda: x)
    x.zero_()
    return {
        "ours": lambda: kernel(x),
        "operator": lambda: ops.all_reduce(me.world, x),
        "copy": me.copy_of(2 * x.nbytes),
    }


def all_to_all(me):
    xs = me.operands(*me.sizes(8192, 8192))
    return collective(me, ops.all_to_all, nccl_all_to_all, xs, torch.cat([me.mine(x) for x in xs]), xs[0].nbytes)


def sequence_to_heads(me, transpose, shape):
    B, H, S, D = shape
    xs = me.operands(B, H, max(S // me.shrink // me.size, 1), D)
    expected = torch.cat([me.mine(x, 1) for x in xs], dim=2)
    xs = [x.transpose(1, 2).contiguous() for x in xs] if transpose else xs

    def nccl(x):
        parts = (x.transpose(1, 2) if transpose else x).unflatten(1, (me.size, -1)).movedim(1, 0)
        return nccl_all_to_all(parts).movedim(0, 2).flatten(2, 3)

    operator = functools.partial(ops.sequence_to_heads, transpose=transpose)
    return collective(me, operator, nccl, xs, expected, expected.nbytes)


def heads_to_sequence(me, shape):
    B, H, S, D = shape
    xs = me.operands(B, H // me.size, max(S // me.shrink, me.size), D)
    expected = torch.cat([me.mine(x, 2) for x in xs], dim=1).transpose(1, 2)

    def nccl(x):
        return nccl_all_to_all(x.unflatten(2, (me.size, -1)).movedim(2, 0)).permute(1, 3, 0, 2, 4).flatten(2, 3)

    return collective(me, ops.heads_to_sequence, nccl, xs, expected, expected.nbytes)


def all_gather_matmul(me):
    M, N, K = me.sizes(8192, 28672, 8192)
    shards, b = me.operands(M // me.size, K, scale=0.1), me.operands(K, N // me.size, seed=1, scale=0.1)[me.rank]
    a, whole, alone = shards[me.rank], torch.cat(shards), matmul(M, N // me.size, K)
    peers = me.world.allocator.tensor(a.shape, a.dtype, return_peers=True)
    peers[me.rank].copy_(a)
    me.world.barrier()

    def copy_then_cublas():
        for part, peer in zip(whole.chunk(me.size), peers, strict=True):
            part.copy_(peer)
        return whole @ b

    return me.checked(
        whole @ b,
        lambda: nccl_gather(a) @ b,
        ours=lambda: ops.all_gather_matmul(me.world, a, b),
        persistent=lambda: ops.all_gather_matmul(me.world, a, b, persistent=True),
        alone=lambda: alone(whole, b),
        copy_and_cublas=copy_then_cublas,
    ) | same_tiles(me.world, (whole, b))


def matmul_reduce_scatter(me):
    M, N, K = me.sizes(8192, 8192, 29568)
    every_a, every_b = me.operands(M, K // me.size, scale=0.1), me.operands(K // me.size, N, seed=1, scale=0.1)
    expected = sum((me.mine(a) @ b).float() for a, b in zip(every_a, every_b, strict=True))
    a, b, alone = every_a[me.rank], every_b[me.rank], matmul(M, N, K // me.size)
    slots = me.world.allocator.tensor((me.size, M // me.size, N), a.dtype, return_peers=True)

    def cublas_then_copy():
        """It waits for no other rank, so its sum is right only from the second time on."""
        for peer, part in zip(slots, (a @ b).chunk(me.size), strict=True):
            peer[me.rank].copy_(part)
        return slots[me.rank].sum(0)

    cublas_then_copy()
    me.world.barrier()
    contestants = me.checked(
        expected,
        lambda: nccl_reduce_scatter(a @ b),
        ours=lambda: ops.matmul_reduce_scatter(me.world, a, b),
        copy_and_cublas=cublas_then_copy,
    )
    return contestants | {"alone": lambda: alone(a, b)} | same_tiles(me.world, (a, b))


def matmul_all_reduce(me, rows=8192):
    M, N, K = max(rows // me.shrink, 1), *me.sizes(8192, 29568)
    every_a, every_b = me.operands(M, K // me.size, scale=0.1), me.operands(K // me.size, N, seed=1, scale=0.1)
    a, b = every_a[me.rank], every_b[me.rank]
    alone = matmul(M, N, K // me.size) if M >= 128 else matmul(M, N, K // me.size, 64, 64, 64, 4, 128)
    expected = sum((a @ b).float() for a, b in zip(every_a, every_b, strict=True))
    contestants = me.checked(
        expected, lambda: nccl_all_reduce(a @ b), ours=lambda: ops.matmul_all_reduce(me.world, a, b)
    )
    return contestants | {"alone": lambda: alone(a, b)} | same_tiles(me.world, (a, b))


def backward(me, gathers):
    """Alone are the two products of the whole operands, whose inner axis is already where gemm.py wants it."""
    M, K, N = me.sizes(8192, 8192, 28672 // me.size) if gathers else me.sizes(8192, 29568 // me.size, 8192)
    every_b = me.operands(K, N, seed=1, scale=0.1)
    every_a = me.operands(M // me.size if gathers else M, K, scale=0.1)
    gradients = me.operands(M if gathers else M // me.size, N, seed=2, scale=0.1)
    a, b, gradient = every_a[me.rank], every_b[me.rank], gradients[me.rank]
    whole_a, whole_gradient = (torch.cat(every_a), gradient) if gathers else (a, torch.cat(gradients))
    if gathers:
        operator, of_a = (
            _all_gather_matmul_backward,
            sum((me.mine(g) @ b.T).float() for g, b in zip(gradients, every_b, strict=True)),
        )
    else:
        operator, of_a = _matmul_reduce_scatter_backward, whole_gradient @ b.T
    me.checked(of_a, None, ours=lambda: operator(me.world, gradient, a, b)[0])
    first, second, transposed = matmul(M, K, N), matmul(K, N, M), (b.T.contiguous(), whole_a.T.contiguous())

    def alone():
        first(whole_gradient, transposed[0])
        return second(transposed[1], whole_gradient)

    return me.checked(
        whole_a.T @ whole_gradient, None, ours=lambda: operator(me.world, gradient, a, b)[1], alone=alone
    ) | same_tiles(me.world, (whole_gradient, transposed[0]), (transposed[1], whole_gradient))


def grid_matmul(me, operator):
    """Alone is one product of the whole row of A and the whole row of B."""
    (n,), side = me.sizes(8192), math.isqrt(me.size)
    if side * side != me.size:
        return {}
    every_a, every_b, (i, j) = me.operands(n, n, scale=0.1), me.operands(n, n, seed=1, scale=0.1), divmod(me.rank, side)
    skews = (i, j) if operator is ops.cannon_matmul else (0, 0)
    row = torch.cat([every_a[i * side + (k - skews[0]) % side] for k in range(side)], dim=1)
    column = torch.cat([every_b[(k - skews[1]) % side * side + j].T for k in range(side)])
    a, b, alone = every_a[me.rank], every_b[me.rank], matmul(n, n, side * n)
    return me.checked(
        row @ column, None, ours=lambda: operator(me.world, a, b), alone=lambda: alone(row, column)
    ) | same_tiles(me.world, (row, column))


def routed_tokens(me, tokens):
    """Each chooses 8 of 256 experts."""
    x = me.operands(*me.sizes(tokens, 7168))[me.rank]
    return x, me.operands(len(x), 256, seed=1)[me.rank].topk(8).indices


def moe(me):
    """The copies have the bytes that arrive in the dispatch, and those that leave in the combine."""
    x, topk_idx = routed_tokens(me, 4096)
    recv_x, *_, handle = ops.moe_dispatch(me.world, x, topk_idx, num_experts=256)

    def pair():
        return ops.moe_combine(me.world, ops.moe_dispatch(me.world, x, handle=handle), handle)

    expected, copy = x * handle.layout.is_token_in_rank.sum(1, keepdim=True), me.copy_of(recv_x.nbytes)
    return me.checked(expected, None, ours=pair, through_slots=through_slots(me.world, pair)) | {
        "copy": lambda: (copy(), copy())
    }


def low_latency_moe(me):
    x, topk_idx = routed_tokens(me, 128)
    weights = torch.ones_like(topk_idx, dtype=torch.float32)

    def pair():
        arrived = ops.low_latency_dispatch(me.world, x, topk_idx, 256, len(x))
        return ops.low_latency_combine(me.world, arrived.recv_x, arrived.handle, weights)

    copy = me.copy_of(8 * x.nbytes)
    return me.checked(8 * x, None, ours=pair) | {"copy": lambda: (copy(), copy())}


@tileweave.jit(pass_configs={"tl.enable_fast_math": True})
def plain_attention(queries, keys, heads, kv_heads, dim):
    """One whole sequence with fixed sizes, which is the compiler's best case."""
    tiling = attention_tiling(queries, dim, torch.float16)
    Q, KV = T.Tensor((queries, heads, dim), "float16"), T.Tensor((keys, kv_heads, dim), "float16")

    @T.prim_func
    def kernel(q: Q, k: KV, v: KV, out: Q):
        with T.Kernel(T.ceildiv(queries, tiling.rows), heads, threads=tiling.threads) as (bx, head):
            tile, first, kv_head = (
                T.alloc_shared((tiling.rows, dim), "float16"),
                bx * tiling.rows,
                head // (heads // kv_heads),
            )
            T.copy(q[first : first + tiling.rows, head, :], tile)
            acc, _ = attend(
                tiling,
                tile,
                lambda key: k[key : key + tiling.columns, kv_head, :],
                lambda key: v[key : key + tiling.columns, kv_head, :],
                keys,
                lambda _: keys - 1,
                dim**-0.5,
            )
            T.copy(acc, out[first : first + tiling.rows, head, :])

    return kernel


def attention(me):
    """Without a mask the order of the keys does not matter, so the others need not undo the zig-zag."""
    queries, keys = ([n // me.size for n in me.sizes(*lengths)] for lengths in ((4096, 8192), (6144, 12288)))
    heads, kv_heads, dim = (32, 8, 128) if me.shrink == 1 else (2, 1, 32)
    q = me.operands(sum(queries), heads, dim)[me.rank]
    ks, vs = (me.operands(sum(keys), kv_heads, dim, seed=seed) for seed in (1, 2))
    cu_q, cu_k = (torch.tensor([0, *lengths], device=q.device).cumsum(0) for lengths in (queries, keys))
    arguments = q, ks[me.rank], vs[me.rank], cu_q, cu_k * me.size

    def by_sequence(shards):
        return [x.flatten(0, 1) for x in shards.split(keys, dim=1)]

    def by_torch(k, v):
        sequences = ([x.transpose(0, 1)[None] for x in each] for each in zip(q.split(queries), k, v, strict=True))
        outs = [torch.nn.functional.scaled_dot_product_attention(*each, enable_gqa=True) for each in sequences]
        return torch.cat([out[0].transpose(0, 1) for out in outs])

    gathered = [by_sequence(torch.stack(shards)) for shards in (ks, vs)]
    kernels = [plain_attention(n, me.size * m, heads, kv_heads, dim) for n, m in zip(queries, keys, strict=True)]

    def alone():
        out = torch.empty_like(q)
        for kernel, *given in zip(kernels, q.split(queries), *gathered, out.split(queries), strict=True):
            kernel(*given)
        return out

    return me.checked(
        by_torch(*gathered),
        lambda: by_torch(*(by_sequence(nccl_gather(x[None])) for x in arguments[1:3])),
        ours=lambda: ops.sequence_parallel_attention(me.world, *arguments, zigzag=True),
        alone=alone,
        torch_alone=lambda: by_torch(*gathered),
    )


LARGE, SMALL = (2, 32, 16384, 128), (2, 16, 256, 64)
WORKLOADS = {
    "all_gather": all_gather,
    "reduce_scatter": reduce_scatter,
    "all_reduce": all_reduce,
    "all_reduce, small": functools.partial(all_reduce, shape=(128, 256), copies=1),
    "T.allreduce": scale_all_reduce,
    "all_to_all": all_to_all,
    "sequence_to_heads": functools.partial(sequence_to_heads, transpose=False, shape=LARGE),
    "sequence_to_heads, transposing": functools.partial(sequence_to_heads, transpose=True, shape=LARGE),
    "heads_to_sequence": functools.partial(heads_to_sequence, shape=LARGE),
    "heads_to_sequence, small": functools.partial(heads_to_sequence, shape=SMALL),
    "all_gather_matmul": all_gather_matmul,
    "matmul_reduce_scatter": matmul_reduce_scatter,
    "matmul_all_reduce": matmul_all_reduce,
    "matmul_all_reduce, one token": functools.partial(matmul_all_reduce, rows=1),
    "all_gather_matmul, backward": functools.partial(backward, gathers=True),
    "matmul_reduce_scatter, backward": functools.partial(backward, gathers=False),
    "cannon_matmul": functools.partial(grid_matmul, operator=ops.cannon_matmul),
    "summa_matmul": functools.partial(grid_matmul, operator=ops.summa_matmul),
    "sequence_parallel_attention": attention,
    "moe": moe,
    "moe, low latency": low_latency_moe,
}


def seconds(world, graph):
    """The first replay brings the ranks into step."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    world.barrier()
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    world.synchronize()
    return start.elapsed_time(end) / 1e3


def capture(world, work, calls):
    graph = torch.cuda.CUDAGraph()
    world.barrier()
    torch.cuda.empty_cache()  # Of earlier graphs.
    world.barrier()
    graph.capture_begin(capture_error_mode="thread_local")  # `torch.cuda.graph` would wait for the whole GPU.
    for _ in range(calls):
        work()
    graph.capture_end()
    world.barrier()
    return graph


def race(world, contestants, samples):
    """Seconds per call, with all ranks running the same contestant at once. A sample is that of the slowest rank."""

    def slowest(graph):
        return ops.all_gather(world, torch.tensor([seconds(world, graph)], device=world.device)).max().item()

    graphs = {}
    for name, work in contestants.items():
        work()
        calls = 1
        while slowest(graph := capture(world, work, calls)) < BURST_SECONDS and calls < MOST_CALLS:
            calls *= 2
        graphs[name] = graph, calls
    times, order, shuffler = {name: [] for name in graphs}, list(graphs), random.Random(0)
    for _ in range(samples):
        shuffler.shuffle(order)
        for name in order:
            graph, calls = graphs[name]
            burst = slowest(graph)
            times[name].append(burst / calls)
            time.sleep(2 * burst * REST_PER_BURST)
    return {name: statistics.median(values) for name, values in times.items()}


def report(name, times):
    base = min(value for key, value in times.items() if key == "copy" or key.startswith("alone"))
    cells = [f"{key} {value * 1e6:.1f} us ({value / base:.3f})" for key, value in times.items()]
    print(f"{name:32} {'; '.join(cells)}", flush=True)


def measure(world, pattern, samples, store):
    if store is not None:
        dist.init_process_group("nccl", f"file://{store}", rank=world.rank, world_size=world.size)
    if torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    me = Rank(world, has_nccl=store is not None)
    for name, workload in WORKLOADS.items():
        if re.search(pattern, name) and (contestants := workload(me)):
            times = race(world, contestants, samples)
            world.barrier()
            if world.rank == 0:
                report(name, times)
    if store is not None:
        dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--only", default="", help="a regular expression for the names of the workloads")
    parser.add_argument("--samples", type=int, default=15)
    options = parser.parse_args()
    has_gpus = options.ranks <= torch.cuda.device_count()
    print(f"{options.ranks} {'GPUs' if has_gpus else 'partitions of one GPU'}: {torch.cuda.get_device_name()}")
    print("In brackets is the time as a multiple of the copy's, or of our faster kernel's alone.")
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store" if has_gpus else None
        work = functools.partial(measure, pattern=options.only, samples=options.samples, store=store)
        tileweave.distributed.run(work, options.ranks, "cuda", HEAP_BYTES, processes=has_gpus)


if __name__ == "__main__":
    main()
