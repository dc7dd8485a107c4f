"""T.Scale("device"), with ranks that map each other and with ranks that only puts and gets reach."""

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from evaluator import evaluate_on_ranks
from tileweave import CompileError


def numbers(shape, rank, dtype=torch.float32):
    return torch.randint(-9, 9, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


@pytest.fixture(params=["one node", pytest.param("two nodes", marks=pytest.mark.sim)])
def check(request, run):
    def check(program, inputs, expected, **tolerance):
        """`inputs` has each rank's. The last parameter is the result, and `expected` has each rank's."""
        meant = [torch.zeros_like(each) for each in expected]
        evaluate_on_ranks(program, [[*(x.clone() for x in own), out] for own, out in zip(inputs, meant, strict=True)])
        assert_close(meant, expected, **tolerance)

        def rank(world):
            kernel = tileweave.compile(program, out_idx=-1)
            own = [world.shmem_allocator.tensor(x.shape, x.dtype) for x in inputs[world.rank]]
            results = []
            for _ in range(2):
                for tensor, values in zip(own, inputs[world.rank], strict=True):
                    tensor.copy_(values)
                results.append(kernel(*own))
                world.barrier()
            return [result.cpu() for result in results]

        nodes = {"nodes": 2} if request.param == "two nodes" else {}
        assert_close(run(rank, len(inputs), **nodes), [[each] * 2 for each in expected], **tolerance)

    return check


@T.macro
def fold(src, row, result: T.Ref):
    v = T.alloc((1, src.shape[1]), "float32", "l0")
    top, total = T.alloc((1,), "float32", "l0"), T.alloc((1,), "float32", "l0")
    T.copy(src[row, 0], v)
    T.reduce_max(v, top, dim=1)
    for i, j in T.Parallel(1, src.shape[1]):
        v[i, j] = T.exp(v[i, j] - top[i])
    T.reduce_sum(v, total, dim=1)
    result = top[0] + T.log(total[0])


def test_ranks_gather_what_they_made_of_their_parts(check):
    @T.prim_func
    def logsumexp(S: T.Tensor((5, 80), "float32"), Out: T.Tensor((5,), "float32")):
        with T.Kernel(device=4, block=(5,), threads=64) as block:
            row = 4 - block
            with T.Scale("device") as (_, ranks):
                mine = T.view(S, layout=T.FullCol)
                own, every = T.alloc((5, 1), "float32", "l2"), T.alloc((5, ranks), "float32", "l2")
            fold(mine, row, own[row, 0])
            with T.Scale("device"):
                T.allgather(own, every, dim=1)
            fold(every, row, Out[row])

    scores = numbers((5, 80), 0)
    check(logsumexp, [[part.contiguous()] for part in scores.chunk(4, 1)], [scores.logsumexp(1)] * 4)


@pytest.mark.parametrize(("length", "dtype", "op"), [(20001, "bfloat16", "sum"), (3, "int32", "max")])
def test_an_output_of_dynamic_size_is_reduced_in_the_heap(check, length, dtype, op):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(device=2, block=1), T.Scale("device"):
            T.copy(T.view(X, layout=T.Replica), Y)
            T.allreduce(Y, op=op)

    a, b = (numbers((length,), rank, getattr(torch, dtype)) for rank in range(2))
    check(kernel, [[a], [b]], [a + b if op == "sum" else a.maximum(b)] * 2)


def test_a_cut_of_dynamic_size_is_gathered(check):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((n, 6), "float32"), Y: T.Tensor((n, 6), "float32")):
        with T.Kernel(device=2, block=1), T.Scale("device"):
            T.allgather(T.view(X, layout=T.FullRow), Y)

    x = numbers((14, 6), 0)
    check(kernel, [[part] for part in x.chunk(2)], [x] * 2)


def test_a_function_merges_rows_by_their_keys(check):
    def largest(a, b):
        return T.if_then_else(b[1] > a[1], b[0], a[0]), T.max(a[1], b[1])

    @T.prim_func
    def kernel(X: T.Tensor((70, 48), "float32"), Keys: T.Tensor((70,), "float32"), Y: T.Tensor((70, 48), "float32")):
        with T.Kernel(device=4, block=70, threads=32) as row:
            with T.Scale("device"):
                T.allreduce(X, Keys, fn=largest)
            for j in T.Parallel(48):
                Y[row, j] = X[row, j] + 100 * Keys[row]

    x, keys = numbers((4, 70, 48), 0), numbers((4, 70), 1)
    top, winners = keys.max(0)
    check(kernel, list(zip(x, keys, strict=True)), [x[winners, torch.arange(70)] + 100 * top[:, None]] * 4)


def test_copies_and_barriers_pass_messages(check):
    @T.prim_func
    def kernel(X: T.Tensor((3, 10), "float32"), Y: T.Tensor((2, 3, 10), "float32")):
        with T.Kernel(device=4, block=2), T.Scale("device") as (rank, ranks):
            following = (rank + 1) % ranks
            T.barrier()
            T.copy(X, Y[0, :, :], dst_pe=following)
            T.copy(X, Y[1, :, :], src_pe=following)
            T.barrier()

    x = numbers((4, 3, 10), 0)
    check(kernel, [[own] for own in x], list(torch.stack([x.roll(1, 0), x.roll(-1, 0)], 1)))


def summed(ranks):
    @T.prim_func
    def kernel(X: T.Tensor((8,), "float32")):
        with T.Kernel(device=ranks, block=1), T.Scale("device"):
            T.allreduce(X)

    return tileweave.compile(kernel)


def test_the_launcher_checks_the_ranks_and_the_heap(run):
    def rank(world):
        with pytest.raises(RuntimeError, match="device=3, but the heap has 2 ranks"):
            summed(3)(world.allocator.tensor(8, torch.float32))
        with pytest.raises(RuntimeError, match=r"`X`.* symmetric heap"):
            summed(2)(torch.ones(8, device=world.device))
        heap, kernel = tileweave.distributed.get_allocator(4096), summed(2)
        kernel.initialize(heap)
        x = heap.tensor(8, torch.float32).fill_(world.rank + 1)
        kernel(x)
        world.barrier()
        return x.tolist()

    assert run(rank, 2) == [[3] * 8] * 2


def summed_in_scratch():
    @T.prim_func
    def kernel(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(device=2, block=1, threads=32), T.Scale("device"):
            total = T.alloc((8,), "float32", "l2")
            T.copy(T.view(X, layout=T.Replica), total)
            T.allreduce(total)
            T.copy(total, Y)

    return tileweave.compile(kernel)


def test_calls_on_two_streams_take_turns(run):
    kernel = summed_in_scratch()

    def rank(world):
        x, y = (world.allocator.tensor((3, 8), torch.float32) for _ in range(2))
        x.copy_(numbers((3, 8), world.rank))
        with world.side_stream():
            kernel(x[0], y[0])
        kernel(x[1], y[1])
        with world.side_stream():
            kernel(x[2], y[2])
        world.join()
        return y.cpu().clone()

    assert_close(run(rank, 2), [numbers((3, 8), 0) + numbers((3, 8), 1)] * 2)


def test_a_call_does_not_wait_for_what_followed_the_last_on_its_stream(run):
    kernel = summed(2)

    def rank(world):
        x, flag = world.allocator.tensor(8, torch.float32).fill_(1), world.allocator.tensor(1, torch.int32)
        with world.side_stream():
            kernel(x)
            tileweave.distributed.wait_eq(flag, 1)
        kernel(x)
        tileweave.distributed.set_signal(flag, 1)
        world.join()
        return x.tolist()

    assert run(rank, 2) == [[4] * 8] * 2


def test_a_result_goes_to_the_heap_of_the_inputs(run):
    @T.prim_func
    def twice(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(device=2, block=1, threads=32), T.Scale("device"):
            T.allreduce(X)
            T.copy(X, Y)
            T.allreduce(Y)

    kernel = tileweave.compile(twice, out_idx=-1)

    def rank(world):
        bound = tileweave.distributed.get_allocator(4096)
        kernel.initialize(bound)
        results = [kernel(heap.tensor(8, torch.float32).fill_(1)) for heap in (bound, world.shmem_allocator)]
        world.barrier()
        return [result.tolist() for result in results]

    assert run(rank, 2) == [[[4] * 8] * 2] * 2


@pytest.mark.parametrize("kept", ["tile", "variable", "value"])
def test_nothing_on_the_chip_outlasts_a_collective(kept):
    with pytest.raises(CompileError, match=f"(?s)`{kept}` is on the chip.*X.0. = .*T.barrier"):

        @T.prim_func
        def kernel(X: T.Tensor((8,), "float32")):
            with T.Kernel(device=2, block=1):
                tile, variable, value = T.alloc((8,), "float32", "l1"), T.alloc_var("float32"), X[1]
                T.copy(X, tile)
                with T.Scale("device"):
                    T.barrier()
                X[0] = tile[0] if kept == "tile" else variable if kept == "variable" else value


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("whole", "only its part of `X`"),
        ("fill", "holds only views"),
        ("branch", "every device must reach"),
        ("return", "may have returned"),
    ],
)
def test_a_device_scale_refuses_what_a_rank_cannot_do(mistake, message):
    with pytest.raises(CompileError, match=message):

        @T.prim_func
        def kernel(X: T.Tensor((8,), "float32")):
            with T.Kernel(device=2, block=1):
                if mistake == "return" and T.get_thread_binding() > 0:
                    T.thread_return()
                with T.Scale("device") as (rank, _):
                    T.barrier()
                    part = T.view(X, layout=T.FullRow)
                    if mistake == "fill":
                        T.clear(part)
                    if mistake == "branch" and rank == 0:
                        T.allreduce(part)
                T.clear(X)


def sum_in_a_graph(world):
    @T.prim_func
    def summed(X: T.Tensor((4096,), "float32")):
        with T.Kernel(device=world.size, block=1), T.Scale("device"):
            T.allreduce(X)

    if torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    kernel, x = tileweave.compile(summed), world.allocator.tensor(4096, torch.float32).fill_(1)
    kernel(x)
    world.barrier()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    kernel(x)
    graph.capture_end()
    world.barrier()
    graph.replay()
    graph.replay()
    world.barrier()
    return x.cpu()


@pytest.mark.gpu
def test_partitions_replay_their_graphs_side_by_side(run):
    assert_close(run(sum_in_a_graph, 4), [torch.full((4096,), 64.0)] * 4)


OUT_OF_TURN = """
import torch, tileweave, tileweave.language as T

@T.prim_func
def summed(X: T.Tensor((4096,), "float32")):
    with T.Kernel(device=2, block=1), T.Scale("device"):
        T.allreduce(X)

def rank(world):
    kernel, graphs = tileweave.compile(summed), [torch.cuda.CUDAGraph() for _ in range(2)]
    tensors = [world.allocator.tensor(4096, torch.float32).fill_(1) for _ in graphs]
    kernel(tensors[0])
    world.barrier()
    for graph, x in zip(graphs, tensors):
        graph.capture_begin(capture_error_mode="thread_local")
        kernel(x)
        graph.capture_end()
    world.barrier()
    graphs[world.rank].replay()
    world.barrier()

tileweave.distributed.run(rank, 2, "cuda", 1 << 24, processes=False)
"""


@pytest.mark.gpu
def test_partitions_that_replay_different_graphs_are_stopped(command):
    result = command("run", OUT_OF_TURN)
    assert result.returncode != 0 and "ran out of turn" in result.stderr
