"""Tile operations that threads may not all reach alike: the right value, a refusal, or the simulator's report."""

import pytest
import torch

import tileweave
import tileweave.language as T

pytestmark = pytest.mark.filterwarnings("error")

Rows = T.Tensor((4, 128), "float32")
Flags = T.Tensor((64,), "int32")


def staged(work):
    """A kernel of 64 threads that runs the macro `work(x, flags, y, tx)`."""

    @T.prim_func
    def main(x: Rows, flags: Flags, y: Rows):
        with T.Kernel(1, threads=64):
            work(x, flags, y, T.get_thread_binding())

    return main


@pytest.fixture
def x(device):
    return torch.arange(1.0, 513, device=device).view(4, 128)


@pytest.fixture
def run(target, x):
    def run(work, flags=(1,) * 64):
        y = torch.zeros_like(x)
        tileweave.compile(staged(work), target=target)(x, torch.tensor(flags, dtype=torch.int32, device=x.device), y)
        return y

    return run


@T.macro
def after_return(x, flags, y, tx):
    if tx >= 32:
        T.thread_return()
    T.copy(x, y)


@T.macro
def after_continue(x, flags, y, tx):
    for row in range(4):
        if tx < 24:
            continue
        tile = T.alloc_shared((128,), "float32")
        T.copy(x[row, :], tile)
        T.copy(tile, y[row, :])


@T.macro
def after_two_returns(x, flags, y, tx):
    if tx >= 48:
        T.thread_return()
    T.copy(x[:2, :], y[:2, :])
    if tx < 8:
        T.thread_return()
    T.copy(x[2:, :], y[2:, :])


@T.macro
def corner_of_each_range(x, flags, y, tx):
    first = T.get_warp_idx() * 2
    if tx < 32:
        T.copy(x[first : first + 2, :], y[first : first + 2, :])
    else:
        T.copy(x[first : first + 2, :], y[first : first + 2, :])


@pytest.mark.parametrize("work", [after_return, after_continue, after_two_returns, corner_of_each_range])
def test_the_threads_that_are_left_do_all_the_work(run, x, work):
    assert torch.equal(run(work), x)


@T.macro
def corner_by_warp(x, flags, y, tx):
    T.copy(x[tx // 32, :], y[tx // 32, :])


@T.macro
def rows_by_warp(x, flags, y, tx):
    for row in range(T.get_warp_idx(), 4, 2):
        for j in T.Parallel(128):
            y[row, j] = x[row, j]


@T.macro
def iterations_by_thread(x, flags, y, tx):
    for row in range(tx % 4):
        T.copy(x[row, :], y[row, :])


@T.macro
def fill_by_thread(x, flags, y, tx):
    T.fill(y, tx)


@T.macro
def extent_by_thread(x, flags, y, tx):
    for j in T.Parallel(tx + 1):
        y[0, j] = 1


@T.macro
def atomic_by_warp(x, flags, y, tx):
    T.atomic_add(y[tx // 32, :], x[0, :])


@T.macro
def break_by_thread(x, flags, y, tx):
    for row in range(4):
        T.copy(x[row, :], y[row, :])
        if tx >= 32:
            break


@pytest.mark.parametrize(
    ("work", "line"),
    [
        (corner_by_warp, "T.copy(x[tx // 32, :]"),
        (rows_by_warp, "T.Parallel(128)"),
        (iterations_by_thread, "range(tx % 4)"),
        (fill_by_thread, "T.fill(y, tx)"),
        (extent_by_thread, "T.Parallel(tx + 1)"),
        (atomic_by_warp, "T.atomic_add"),
        (break_by_thread, "if tx >= 32"),
    ],
)
def test_threads_that_are_known_to_disagree_are_refused(work, line):
    with pytest.raises(tileweave.CompileError, match=r"threads 0\.\.63 .* together") as caught:
        tileweave.lower(staged(work), target="sim")
    assert line in str(caught.value)


def test_a_return_from_a_parallel_loop_is_refused():
    @T.macro
    def work(x, flags, y, tx):
        for j in T.Parallel(128):
            if x[0, j] < 0:
                T.thread_return()
            y[0, j] = 1

    with pytest.raises(tileweave.CompileError, match="would skip other iterations"):
        tileweave.lower(staged(work), target="sim")


@T.macro
def under_a_flag(x, flags, y, tx):
    if flags[tx] > 0:
        T.copy(x, y)


@T.macro
def after_a_flagged_return(x, flags, y, tx):
    if flags[tx] == 0:
        T.thread_return()
    T.copy(x, y)


@T.macro
def after_a_return_from_a_loop(x, flags, y, tx):
    for step in range(2):
        if flags[tx] == -step:
            T.thread_return()
    T.copy(x, y)


@T.macro
def at_a_loaded_corner(x, flags, y, tx):
    T.copy(x[flags[tx] - 1, 0], y)


@T.macro
def in_a_loaded_count(x, flags, y, tx):
    for row in range(flags[tx] * 4):
        T.copy(x[row, :], y[row, :])


@T.macro
def in_a_while_loop(x, flags, y, tx):
    row = T.alloc_var("int32")
    while row < flags[tx] * 4:
        for j in T.Parallel(128):
            y[row, j] = x[row, j]
        row += 1


@T.macro
def by_copies_of_a_fragment(x, flags, y, tx):
    scale = T.alloc_fragment((1,), "float32")
    scale[0] = flags[tx]
    for i, j in T.Parallel(4, 128):
        y[i, j] = x[i, j] * scale[0]


DECIDED_BY_DATA = [
    under_a_flag,
    after_a_flagged_return,
    after_a_return_from_a_loop,
    at_a_loaded_corner,
    in_a_loaded_count,
    in_a_while_loop,
    by_copies_of_a_fragment,
]


@pytest.mark.parametrize("work", DECIDED_BY_DATA)
def test_threads_may_agree_on_values_of_their_own(run, x, work):
    assert torch.equal(run(work), x)


@pytest.mark.sim
@pytest.mark.parametrize("dissenters", [[63], range(32), range(1, 64)])
@pytest.mark.parametrize("work", DECIDED_BY_DATA)
def test_the_simulator_reports_threads_that_disagree(run, work, dissenters):
    with pytest.raises(tileweave.SimulationError, match=r"(?s)divergent tile operation.*test_divergence"):
        run(work, [int(thread not in dissenters) for thread in range(64)])


def test_a_gpu_gets_no_checks():
    assert "tw_require_uniform" in tileweave.lower(staged(under_a_flag), target="sim").kernel_source
    assert "tw_" not in tileweave.lower(staged(under_a_flag), target="cuda -arch=sm_90").kernel_source


def test_a_parallel_loop_may_add_to_sums_of_each_thread(run, x):
    @T.macro
    def work(x, flags, y, tx):
        for i, j in T.Parallel(4, 128):
            T.atomic_add(y[tx // 32, 0], x[i, j])

    assert run(work).sum() == x.sum()


@pytest.mark.parametrize("leave", ["break", "continue"])
def test_a_jump_in_a_vector_loop_means_what_it_does_in_any_other(run, x, leave):
    @T.macro
    def work(x, flags, y, tx):
        if tx < 4:
            for j in T.vectorized(128):
                if j == 5:
                    if leave == "break":
                        break
                    continue
                y[tx, j] = x[tx, j]

    columns = torch.arange(128, device=x.device)
    assert torch.equal(run(work), x * (columns < 5 if leave == "break" else columns != 5))


def test_continue_skips_one_iteration_of_a_parallel_loop(run, x):
    @T.macro
    def work(x, flags, y, tx):
        for i, j in T.Parallel(4, 128):
            if j % 3 == 1:
                continue
            y[i, j] = x[i, j]

    assert torch.equal(run(work), x * (torch.arange(128, device=x.device) % 3 != 1))


@pytest.mark.parametrize("threads", [1, 5, 48, 61])
@pytest.mark.parametrize("fold", ["sum", "max", "min"])
def test_a_warp_reduction_covers_the_lanes_that_exist(target, device, threads, fold):
    @T.prim_func
    def main(x: T.Tensor((threads,), "int32"), y: T.Tensor((threads,), "int32")):
        with T.Kernel(1, threads=threads):
            tx = T.get_thread_binding()
            y[tx] = getattr(T, f"warp_reduce_{fold}")(x[tx])

    x = torch.randint(1, 99, (threads,), dtype=torch.int32, device=device) * (-1 if fold == "max" else 1)
    wanted = [getattr(warp, fold)().item() for warp in x.split(32) for _ in warp]
    assert tileweave.compile(main, out_idx=[1], target=target)(x).tolist() == wanted


@pytest.mark.sim
@pytest.mark.parametrize("used", [False, True])
def test_a_shuffle_from_a_lane_that_is_absent_is_reported_if_it_matters(used):
    @T.prim_func
    def main(y: T.Tensor((20,), "int32")):
        with T.Kernel(1, threads=20):
            tx = T.get_thread_binding()
            following = T.shfl_down(tx, 1)
            y[tx] = following if used or tx < 19 else 20

    kernel = tileweave.compile(main, out_idx=[0], target="sim")
    if not used:
        assert kernel().tolist() == list(range(1, 21))
        return
    with pytest.raises(tileweave.SimulationError, match="has read lane 20, which took no part"):
        kernel()


@pytest.mark.parametrize("size", [1, 64, 256])
@pytest.mark.parametrize("writers", ["one", "several"])
def test_a_store_of_some_threads_to_a_fragment_reaches_the_whole_tile(run, size, writers):
    @T.macro
    def work(x, flags, y, tx):
        tile = T.alloc_fragment((size,), "float32")
        T.clear(tile)
        if tx == 37 if writers == "one" else tx % 9 == 8:
            tile[size // 2] = 7
        tile[size // 2] = tile[size // 2] * 2
        for j in T.Parallel(128):
            y[0, j] = tile[(j + size // 2) % size]

    assert run(work)[0].tolist() == [14 * (j % size == 0) for j in range(128)]


def test_a_fragment_that_no_tile_operation_reads_is_a_variable_of_each_thread(run):
    @T.macro
    def work(x, flags, y, tx):
        own = T.alloc_fragment((1,), "float32")
        T.clear(own)
        if tx % 2 == 0:
            own[0] = tx
        y[0, tx] = own[0]

    assert run(work)[0, :64].tolist() == [0 if tx % 2 else tx for tx in range(64)]
