"""The timeline profiler, and the verdict that comes with it."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import tileweave
import tileweave.distributed
import tileweave.language as T
from tileweave._build._report import _trace
from tileweave._jit._instrumented import Recording

pytestmark = pytest.mark.usefixtures("tiles_as_written")


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")


@pytest.fixture
def product(device):
    from gemm import matmul

    a, b = torch.randn(256, 512, device=device).half(), torch.randn(512, 256, device=device).half()
    return matmul(256, 256, 512), a, b


def counts(profile, role):
    return {row.waits_for or row.source.partition("[")[0]: row.count for row in profile.rows if row.role == role}


def test_each_role_has_its_lines_and_its_waits_and_the_results_are_the_same(product):
    kernel, a, b = product
    profile = kernel.profile(a, b)
    assert torch.equal(profile.result, kernel(a, b))
    assert profile.is_complete
    consumers, producer = counts(profile, "consumers"), counts(profile, "producer")
    assert consumers["the load of `A_tile`, `B_tile`"] == consumers["T.gemm(A_tile, B_tile, acc)"] == 8
    assert producer["a free slot of `A_tile`, `B_tile`"] == producer["T.copy(A"] == producer["T.copy(B"] == 8
    assert sum(row.share for row in profile.rows) == pytest.approx(2)
    assert (profile.work.tensor_flops, profile.work.memory_bytes) == (2 * 256 * 256 * 512, 2 * 5 * 256 * 256)
    assert "waits for the load of `A_tile`, `B_tile`" in str(profile)
    assert 'aria-label="the timeline of each role"' in profile.to_html()
    assert pickle.loads(pickle.dumps(profile)).rows == profile.rows


@pytest.mark.sim
def test_a_prefetch_counts_for_the_line_of_its_copy(product):
    kernel, a, b = product
    kernel = tileweave.compile(kernel.prim_func, out_idx=-1, target="sim -arch=sm_80")
    profile = kernel.profile(a, b)
    assert torch.equal(profile.result, kernel(a, b))
    assert counts(profile, "all threads").keys() >= {"T.copy(A", "T.copy(B", "a barrier"}


def test_consecutive_lines_of_arithmetic_share_their_time_by_their_operations(device):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((64, 64), "float32")
            T.copy(A, x)
            for i, j in T.Parallel(64, 64):
                x[i, j] *= 3
            for j, k in T.Parallel(64, 64):
                x[j, k] = (x[j, k] + 1) * x[j, k] - 2
            T.copy(x, A)

    profile = tileweave.compile(main).profile(torch.ones(64, 64, device=device))
    short, long = (row for row in profile.rows if row.source.startswith("for"))
    assert long.nanoseconds == pytest.approx(3 * short.nanoseconds)


def test_a_mask_that_tiles_may_skip_is_timed_with_the_arithmetic_around_it(device):
    from attention import attention

    kernel, operands = attention(1, 1, 512, 64, True), torch.randn(3, 1, 1, 512, 64, device=device).half()
    assert "mask is skipped" in str(kernel.explain())
    rows = [row for row in kernel.profile(*operands).rows if row.source == "for i, j in T.Parallel(block_M, block_N):"]
    mask, exponentials = rows
    assert mask.count == exponentials.count


@pytest.mark.gpu
def test_a_profile_states_its_overhead_and_its_rate(product):
    kernel, a, b = product
    profile = kernel.profile(a, b)
    assert profile.work.least_seconds < profile.seconds
    assert f"Overhead: {profile.overhead:+.1%}" in str(profile)


@pytest.mark.parametrize("records", [18, 40])
def test_a_full_buffer_is_reported_and_never_overruns(product, device, records):
    kernel, a, b = product
    profile = kernel.profile(a, b, blocks=1, records=records)
    assert torch.equal(profile.result, kernel(a, b))
    assert not profile.is_complete
    assert "record buffer is full for 3 of 3 threads" in str(profile)
    memory = torch.zeros(3, records, dtype=torch.int64, device=device)
    Recording(kernel._program, 1, records).caller.call(a, b, memory[1])
    assert memory.any(dim=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"records": 17}, tileweave.CompileError, "needs at least 18"),
        ({"blocks": 0}, ValueError, "`blocks` must be positive"),
        ({"blocks": 1 << 20}, ValueError, "more than 8 GiB"),
    ],
)
def test_room_that_makes_no_sense_is_refused(product, options, error, words):
    kernel, a, b = product
    with pytest.raises(error, match=words):
        kernel.profile(a, b, **options)


def test_instruments_cause_no_spill_and_do_not_serialise_wgmma():
    from attention import attention

    function, fast = attention.get_tir(4, 16, 4096, 128, True), {"tl.enable_fast_math": True}
    recipe = tileweave.compile(function, -1, target="sim", pass_configs=fast)._program.recipe
    log = recipe.varied(target=tileweave.Target("cuda", "sm_90"), timeline=(16, 65536, 0)).make()[1]
    assert " 0 bytes spill stores" in log
    assert "serializ" not in log


def increment():
    n = T.dynamic("n")

    @T.prim_func
    def twice(X: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as bx:
            i = bx * 64 + T.get_thread_binding()
            if i >= n:
                T.thread_return()
            X[i] += 1
        with T.Kernel(T.ceildiv(n, 256), threads=64) as bx:
            for j in T.Parallel(256):
                X[bx * 256 + j] *= 2

    return tileweave.compile(twice)


@pytest.mark.parametrize(("size", "offset"), [(0, 0), (6400, 0), (6400, 1)])
def test_a_profile_is_one_call_whatever_the_variant_and_samples_the_grid(device, size, offset):
    x = torch.ones(size + offset, device=device)[offset:]
    profile = increment().profile(x, blocks=4)
    assert x.tolist() == [4] * size
    blocks = [[track.block for track in timeline.tracks] for timeline in profile.timelines]
    assert blocks == ([[0, 25, 50, 75], [0, 7, 14, 21]] if size else [[], []])
    assert ("No block ran" in str(profile)) == (size == 0)
    assert profile.work.memory_bytes == 8 * size


@pytest.mark.sim
def test_numpy_arrays_will_do():
    x = np.ones(64, np.float32)
    rows = increment().profile(x).rows
    assert [row.source for row in rows if not row.waits_for] == ["X[i] += 1", "for j in T.Parallel(256):"]
    assert x[0] == 4


def test_roles_that_are_written_by_hand_are_told_apart(device):
    @T.prim_func
    def relay(X: T.Tensor((4, 32), "float32"), Y: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=64):
            tx, rows, ready = T.get_thread_binding(), T.alloc_shared((4, 32), "float32"), T.alloc_barrier([32] * 4)
            if tx < 32:
                for k in T.serial(4):
                    T.copy(X[k, :], rows[k, :])
                    T.barrier_arrive(ready[k])
            else:
                for k in T.serial(4):
                    T.barrier_wait(ready[k], 0)
                    T.copy(rows[k, :], Y[k, :])

    x = torch.randn(4, 32, device=device)
    profile = tileweave.compile(relay, out_idx=-1).profile(x)
    assert torch.equal(profile.result, x)
    assert counts(profile, "threads 32..63")["the mbarrier `ready`"] == 4
    assert "the mbarrier `ready`" not in counts(profile, "threads 0..31")


def test_times_in_a_trace_survive_truncation_to_nanoseconds():
    spans = [("a.py:1", "x = 1", "", begin, 1001) for begin in range(0, 1001 * 500, 1001)]
    profile = {"rank": None, "gpu": 0, "offset": 0, "tracks": [{"name": "thread", "start": 0, "spans": spans}]}
    events = [event for event in json.loads(json.dumps(_trace.merged([profile])))["traceEvents"] if event["ph"] == "X"]
    assert [(int(event["ts"] * 1e3), int(event["dur"] * 1e3)) for event in events] == [span[3:] for span in spans]


def test_ranks_share_one_trace_whose_spans_do_not_overlap(target, tmp_path):
    @T.prim_func
    def greet(flag: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            if T.get_thread_binding() == 0:
                T.st(flag[0], 1, scope="sys", sem="release", dst_pe=1 - T.get_rank())
                T.wait_ge(flag[0], 1)

    kernel = tileweave.compile(greet)

    def rank(world):
        flag = world.allocator.tensor(1, torch.int32)
        world.barrier()
        return kernel.profile(flag)

    first, second = tileweave.distributed.run(rank, 2, target, 1 << 20, processes=False)
    assert (second.rank, second.overhead, counts(second, "all threads")["the flag `flag`"]) == (1, None, 1)
    first.save_trace(tmp_path / "trace.json", second)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["name"] for event in events if event["name"] == "process_name"] == ["rank 0", "rank 1"]
    for process in (1, 2):
        spans = [event for event in events if event["ph"] == "X" and event["pid"] == process]
        assert any(span["cat"] == "wait" and "`flag`" in span["name"] for span in spans)
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(spans))
