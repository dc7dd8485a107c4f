"""A program means what it would mean run one statement at a time, whatever threads the compiler gives each."""

import pytest
import torch

import tileweave
import tileweave.language as T

pytestmark = pytest.mark.filterwarnings("error")

BARRIERS_OFF = {"tl.disable_thread_storage_sync": True}


@pytest.fixture
def run(target, device):
    """Gives what the program leaves in its last argument, which must be the same under every seed."""

    def run(program, *arguments, **pass_configs):
        kernel = tileweave.compile(program, target=target, pass_configs=pass_configs)
        results = []
        for seed in range(3):
            copies = [each.clone().to(device) if torch.is_tensor(each) else each for each in arguments]
            with tileweave.simulation(seed=seed):
                kernel(*copies)
            results.append(copies[-1].cpu())
        assert all(torch.equal(result, results[0]) for result in results)
        return results[0]

    return run


def ramp(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).view(shape)


@pytest.mark.parametrize("memory", ["shared", "global"])
@pytest.mark.parametrize(
    "aside",
    [lambda: None, T.fence_gpu, lambda: T.device_assert(T.call_extern("int32", "__popc", 3) == 2)],
    ids=["alone", "fence", "extern"],
)
def test_one_range_of_threads_hands_a_tile_to_another(run, memory, aside):
    @T.prim_func
    def relay(x: T.Tensor((3, 96), "float32"), scratch: T.Tensor((96,), "float32"), y: T.Tensor((3, 96), "float32")):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((96,), "float32") if memory == "shared" else scratch
            for row in range(3):
                with T.ws(0):
                    T.copy(x[row, :], tile)
                    aside()
                with T.ws(1):
                    aside()
                    for j in T.Parallel(96):
                        y[row, j] = tile[95 - j]

    assert torch.equal(run(relay, ramp(3, 96), ramp(96), ramp(3, 96)), ramp(3, 96).flip(1))


def test_a_range_that_has_waited_for_its_own_load_hands_it_on(run):
    @T.prim_func
    def relay(x: T.Tensor((64,), "float32"), y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            landed, doubled = T.alloc_shared((64,), "float32"), T.alloc_shared((64,), "float32")
            full = T.alloc_barrier(32)
            if T.get_thread_binding() < 32:
                T.tma_copy(x, landed, barrier=full)
                T.barrier_arrive(full)
                T.barrier_wait(full, 0)
                for j in T.Parallel(64):
                    doubled[j] = landed[j] * 2
            if T.get_thread_binding() >= 32:
                T.copy(doubled, y)

    assert torch.equal(run(relay, ramp(64), ramp(64)), ramp(64) * 2)


def test_a_tile_is_handed_over_after_a_wait_that_the_producer_shares(run):
    @T.prim_func
    def relay(a: T.Tensor((64, 256), "float16"), y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, product = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            row = T.alloc_shared((64,), "float32")
            T.clear(product)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(a[0, k * 64], tile)
                T.gemm(tile, tile, product, transpose_B=True)
            T.pdl_sync()
            for k in T.Pipelined(4, num_stages=2):
                T.copy(a[0, k * 64], tile)
                T.gemm(tile, tile, product, transpose_B=True)
            if T.get_thread_binding() < 64:
                T.copy(a[1, 0:64], row)
            if T.get_thread_binding() >= 64:
                for j in T.Parallel(64):
                    y[0, j] = row[63 - j]
            T.copy(product[1:, :], y[1:, :])

    a = (ramp(64, 256) % 5).half()
    wanted = torch.cat([a[1:2, :64].flip(1).float(), 2 * (a.float() @ a.float().T)[1:]])
    assert torch.equal(run(relay, a, ramp(64, 64)), wanted)


def test_roles_that_wait_for_each_other_get_no_barrier_between_them(run):
    @T.prim_func
    def relay(x: T.Tensor((4, 64), "float32"), y: T.Tensor((4, 64), "float32")):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((64,), "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            with T.ws(0):
                for row in range(4):
                    T.barrier_wait(empty, (row + 1) % 2)
                    T.copy(x[row, :], tile)
                    T.barrier_arrive(full)
            with T.ws(1):
                for row in range(4):
                    T.barrier_wait(full, row % 2)
                    T.copy(tile, y[row, :])
                    T.barrier_arrive(empty)

    assert torch.equal(run(relay, ramp(4, 64), torch.zeros(4, 64)), ramp(4, 64))


@pytest.mark.parametrize(
    "form",
    ["direct", "named", "in a range", "in shared memory", "read back", "after some have left", "before some leave"],
)
def test_an_update_that_all_threads_run_happens_once(run, form):
    @T.prim_func
    def add_up(x: T.Tensor((3, 128), "float32"), total: T.Tensor((129,), "float32")):
        with T.Kernel(1, threads=128):
            row, part = T.alloc_fragment((128,), "float32"), T.alloc_fragment((1,), "float32")
            held = T.alloc_shared((129,), "float32")
            T.copy(total, held)
            if form == "after some have left" and T.get_thread_binding() < 32:
                T.thread_return()
            for k in range(3):
                T.copy(x[k, :], row)
                T.reduce_sum(row, part, dim=0)
                if form == "named":
                    before = total[0]
                    total[0] = before + part[0]
                elif form == "in a range":
                    if T.get_thread_binding() >= 32:
                        total[0] += part[0]
                elif form == "in shared memory":
                    held[0] += part[0]
                else:
                    total[0] += part[0]
            if form == "in shared memory":
                T.copy(held, total)
            if form == "read back":
                total[T.get_thread_binding() + 1] = total[0]
            if form == "before some leave" and x[0, T.get_thread_binding()] > 9:
                T.thread_return()

    wanted = ramp(3, 128).sum().item() + 1
    got = run(add_up, ramp(3, 128), torch.ones(129))
    assert got.tolist() == [wanted] + [wanted if form == "read back" else 1] * 128


@pytest.mark.parametrize("by", ["source", "sums", "loop"])
def test_iterations_that_a_layout_gives_to_one_thread_may_update_one_element(run, by):
    owners = T.Fragment((64, 8), forward_fn=lambda i, j: (i, j))

    @T.prim_func
    def row_sums(x: T.Tensor((64, 8), "float32"), y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            tile, sums = T.alloc_fragment((64, 8), "float32"), T.alloc_fragment((64,), "float32")
            if by == "source":
                T.annotate_layout({tile: owners})
            if by == "sums":
                T.annotate_layout({sums: T.Fragment((64,), forward_fn=lambda i: (i, 0))})
            T.copy(x, tile)
            T.clear(sums)
            for i, j in T.Parallel(64, 8, loop_layout=owners if by == "loop" else None):
                row = i + 0 * j
                sums[row] += tile[i, j]
            T.copy(sums, y)

    assert torch.equal(run(row_sums, ramp(64, 8), ramp(64)), ramp(64, 8).sum(1))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_without_automatic_barriers_a_thread_reads_what_a_layout_had_it_copy(run, asynchronous):
    @T.prim_func
    def negate(x: T.Tensor((512,), "float32"), y: T.Tensor((512,), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((512,), "float32")
            owners = T.Fragment((512,), forward_fn=lambda n: (n % 64, n // 64))
            if asynchronous:
                T.async_copy(x, tile, loop_layout=owners)
                T.ptx_wait_group(0)
            else:
                T.copy(x, tile, loop_layout=owners)
            for step in range(8):
                y[step * 64 + T.get_thread_binding()] = -tile[step * 64 + T.get_thread_binding()]

    assert torch.equal(run(negate, ramp(512), ramp(512), **BARRIERS_OFF), -ramp(512))


def test_without_automatic_barriers_operations_keep_their_own(run):
    @T.prim_func
    def steps(x: T.Tensor((256,), "float32"), y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=256):
            tile, shared = T.alloc_fragment((256,), "float32"), T.alloc_shared((256,), "float32")
            total, everyone = T.alloc_fragment((1,), "float32"), T.alloc_local((1,), "float32")
            tx = T.get_thread_binding()
            T.copy(x, tile)
            T.reduce_sum(tile, total, dim=0)
            T.cumsum(tile, dim=0)
            with T.attr(T.comm_reducer(lambda a, b: a + b, [T.float32(0)]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(1, x[tx], True, everyone[0], tx, dtype="handle"))
            for j in T.Parallel(256):
                shared[j] = tile[255 - j] + total[0] + everyone[0]
            T.copy(shared, y)

    x = ramp(256)
    assert torch.equal(run(steps, x, x, **BARRIERS_OFF), x.cumsum(0).flip(0) + 2 * x.sum())


@pytest.mark.parametrize("subscript", ["serial", "divided", "loaded"])
@pytest.mark.parametrize("threads", [32, 96, 256])
def test_a_reducer_sums_in_a_fixed_order(run, subscript, threads):
    @T.prim_func
    def sums(x: T.Tensor((24, 1024), "float32"), bins: T.Tensor((24,), "int32"), y: T.Tensor((24,), "float32")):
        with T.Kernel(1, threads=threads):
            totals = T.alloc_reducer((24,), "float32", replication="all")
            T.clear(totals)
            if subscript == "divided":
                for n in T.Parallel(24 * 1024):
                    totals[n // 1024] += x[n // 1024, n % 1024]
            else:
                for i in range(24):
                    for j in T.Parallel(1024):
                        totals[i if subscript == "serial" else bins[i]] += x[i, j]
            T.finalize_reducer(totals)
            T.copy(totals, y)

    x = torch.randn(24, 1024, generator=torch.Generator().manual_seed(0))
    got = run(sums, x, torch.arange(24, dtype=torch.int32), ramp(24))
    assert (got - x.double().sum(1)).abs().max() < 3e-5


def test_a_reducer_counts_an_iteration_once_where_threads_repeat_it(run):
    @T.prim_func
    def sums(x: T.Tensor((8,), "float32"), y: T.Tensor((2, 8), "float32")):
        with T.Kernel(1, threads=128):
            totals, seen = T.alloc_reducer((8,), "float32"), T.alloc_fragment((8,), "float32")
            T.clear(totals)
            for i in T.Parallel(8):
                seen[i] = x[i]
                totals[7 - i] += x[i]
            T.finalize_reducer(totals)
            T.copy(totals, y[0, :])
            T.copy(seen, y[1, :])

    assert torch.equal(run(sums, ramp(8), ramp(2, 8)), torch.stack([ramp(8).flip(0), ramp(8)]))


@pytest.mark.parametrize("scope", ["shared", "fragment", "local", "global"])
@pytest.mark.parametrize("operation", [T.copy, lambda src, dst: T.atomic_add(dst, src)], ids=["copy", "atomic"])
def test_a_store_stops_at_the_end_of_its_slice(run, scope, operation):
    @T.prim_func
    def store(x: T.Tensor((4, 32), "float32"), rows: T.int32, columns: T.int32, y: T.Tensor((8, 64), "float32")):
        with T.Kernel(1, threads=1 if scope == "local" else 32):
            tile = x if scope == "global" else getattr(T, f"alloc_{scope}")((4, 32), "float32")
            if scope != "global":
                T.copy(x, tile)
            operation(tile, y[1:rows, 2:columns])

    for rows, columns in [(3, 12), (8, 64), (5, 33), (0, 9)]:
        wanted = torch.zeros(8, 64)
        part = wanted[1:rows, 2:columns][:4, :32]
        part.copy_(ramp(4, 32)[: part.shape[0], : part.shape[1]])
        assert torch.equal(run(store, ramp(4, 32), rows, columns, torch.zeros(8, 64)), wanted)


def test_a_slice_that_is_too_short_for_its_tile_is_refused_unless_the_tensor_ends_there(run):
    def store(length):
        @T.prim_func
        def main(y: T.Tensor((length,), "float32")):
            with T.Kernel(1, threads=32):
                tile = T.alloc_fragment((32,), "float32")
                T.fill(tile, 1)
                T.copy(tile, y[4:10])

        return main

    assert run(store(10), torch.zeros(10)).tolist() == [0] * 4 + [1] * 6
    with pytest.raises(tileweave.CompileError, match="has 6 elements along axis 0, too few for a tile of 32"):
        store(64)


def test_tma_is_refused_a_slice_that_it_could_overrun():
    with pytest.raises(tileweave.CompileError, match="TMA cannot stop at the end"):

        @T.prim_func
        def main(n: T.int32, y: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=32):
                T.tma_copy(T.alloc_shared((32,), "float32"), y[0:n])


@pytest.mark.parametrize("length", [100, 9000, None])
@pytest.mark.parametrize(("source", "destination"), [(0, 3), (130, 1)])
def test_a_copy_within_a_tensor_reads_before_it_writes(run, length, source, destination):
    @T.prim_func
    def shift(n: T.int32, x: T.Tensor((10000,), "float32")):
        with T.Kernel(1, threads=64):
            count = length or n
            T.copy(x[source : source + count], x[destination : destination + count])

    count, wanted = length or 5000, ramp(10000)
    wanted[destination : destination + count] = ramp(10000)[source : source + count]
    assert torch.equal(run(shift, count, ramp(10000)), wanted)


@pytest.mark.parametrize("scope", ["local", "shared", "fragment"])
def test_a_copy_of_run_time_length_within_a_buffer_reads_before_it_writes(run, scope):
    @T.prim_func
    def shift(n: T.int32, x: T.Tensor((200,), "float32")):
        with T.Kernel(1, threads=1 if scope == "local" else 32):
            tile = getattr(T, f"alloc_{scope}")((200,), "float32")
            T.copy(x, tile)
            T.copy(tile[0:n], tile[1 : n + 1])
            T.copy(tile, x)

    assert run(shift, 150, ramp(200)).tolist() == [0, *range(150), *range(151, 200)]


def test_a_copy_between_tensors_that_may_alias_reads_before_it_writes(target, device):
    @T.prim_func
    def move(x: T.Tensor((6000,), "float32"), y: T.Tensor((6000,), "float32")):
        with T.Kernel(1, threads=64):
            T.annotate_restrict_buffers(x, y)
            T.copy(x, y)

    memory = ramp(6004).to(device)
    tileweave.compile(move, target=target)(memory[:6000], memory[4:])
    assert memory.tolist() == [*range(4), *range(6000)]


@pytest.mark.parametrize("scope", ["shared", "fragment"])
def test_a_corner_is_read_before_the_copy_overwrites_it(run, scope):
    @T.prim_func
    def follow(links: T.Tensor((8, 512), "int32"), y: T.Tensor((512,), "int32")):
        with T.Kernel(1, threads=64):
            row = getattr(T, f"alloc_{scope}")((512,), "int32")
            T.copy(links[0, :], row)
            for _ in T.Pipelined(3, num_stages=2):
                T.copy(links[row[0], :], row)
            T.copy(row, y)

    links = ((torch.arange(8, dtype=torch.int32) + 1) % 8)[:, None].repeat(1, 512)
    assert run(follow, links, links[0]).tolist() == [4] * 512


def test_default_random_streams_differ_in_every_thread_of_any_grid(run):
    @T.prim_func
    def draw(depth: T.int32, y: T.Tensor((2, 3, 2, 64), "int32")):
        with T.Kernel(2, 3, depth, threads=(8, 4, 2)) as (bx, by, bz):
            tx, ty, tz = T.get_thread_bindings()
            T.rng_init(1)
            y[bz, by, bx, tz * 32 + ty * 8 + tx] = T.reinterpret(T.rng_rand(), "int32")

    assert run(draw, 2, torch.zeros(2, 3, 2, 64, dtype=torch.int32)).unique().numel() == 12 * 64


@pytest.mark.parametrize("through", [None, "shared", "fragment"])
def test_any_byte_but_zero_is_true(run, through):
    @T.prim_func
    def count(flags: T.Tensor((256,), "bool"), y: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=32):
            tile = getattr(T, f"alloc_{through}")((256,), "bool") if through else flags
            if through:
                T.copy(flags, tile)
            for i in T.Parallel(256):
                y[i] = T.int32(tile[i]) + 2 * T.int32(not tile[i])

    raw = torch.arange(256, dtype=torch.uint8)
    assert run(count, raw.view(torch.bool), torch.zeros(256, dtype=torch.int32)).tolist() == [2] + [1] * 255
