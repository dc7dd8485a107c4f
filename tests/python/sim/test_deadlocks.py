"""A kernel that would hang ends with a report of who waits for what."""

import signal

import numpy as np
import pytest

import tileweave
from raw_cuda import run

pytestmark = pytest.mark.sim


def report(body, **shape):
    with pytest.raises(tileweave.SimulationError, match="^deadlock") as caught:
        run(f"KERNEL(u32* flags) {{ const u32 t = threadIdx.x; {body} }}", **shape, flags=np.zeros(64, np.uint32))
    return str(caught.value)


def test_an_mbarrier_is_named_with_its_arrivals():
    text = report(
        """__shared__ u64 ready; if (t == 0) bar_init(&ready, 256); __syncthreads();
        if (t < 128) bar_arrive(&ready);
        bar_wait(&ready, 0);""",
        block=256,
    )
    assert "threads 0-255 of block 0 wait at kernel.cu:3\n    `ready` has 128 of 256 arrivals in phase 0" in text


def test_missing_bytes_are_counted():
    text = report(
        """__shared__ u64 full[2]; __shared__ __align__(16) u32 tile[32];
        bar_init(full + 1, 1); bar_expect(full + 1, 128); bulk_load(tile, flags, 64, full + 1);
        bar_wait(full + 1, 0);""",
        block=1,
    )
    assert "`full[1]` has 1 of 1 arrivals in phase 0, and expects 64 more bytes" in text


def test_threads_at_different_barriers_are_grouped():
    text = report('if (t < 64) PTX("bar.sync 1, 96;");\nelse PTX("bar.sync 2, 64;");', block=96)
    assert "threads 0-63 of block 0 wait at kernel.cu:1\n    barrier 1 has 64 of 96 arrivals" in text
    assert "threads 64-95 of block 0 wait at kernel.cu:2\n    barrier 2 has 32 of 64 arrivals" in text


def test_a_shuffle_that_some_members_never_reach():
    text = report("if (t < 16) flags[t] = __shfl_sync(~0u, t, 20);\n__syncthreads();")
    assert "threads 0-15 of block 0 wait at kernel.cu:1\n    the instruction needs other threads of their warp" in text


@pytest.mark.parametrize("poll", ["((volatile u32*)flags)[2]", "atomicAdd(flags + 2, 0)", "atomicCAS(flags + 2, 5, 6)"])
def test_a_flag_that_nobody_sets(poll):
    text = report(f"if (t == 0) while ({poll} == 0) __nanosleep(100);\n__syncthreads();", block=64)
    assert "thread 0 of block 0 waits at kernel.cu:1\n    `flags` at byte 8 stays 0" in text
    assert "kernel.cu:2" in text


def test_a_spin_that_the_whole_block_takes_part_in():
    assert "kernel.cu:1" in report("while (!__syncthreads_or(t == 0 && *(volatile u32*)flags)) {}", block=64)


@pytest.mark.parametrize(
    ("loop", "state"),
    [
        ("while (!flags[2]) __threadfence();", "`flags` at byte 8 stays 0"),
        ("while (!__ldcv(flags + 2)) __syncthreads();", "`flags` at byte 8 stays 0"),
        ("while (!((volatile u32*)flags)[2]) atomicAdd(flags + 9, 1);", "`flags` at byte 8 stays 0"),
        ("u32 n = 0; while (!__ldcv(flags + 2)) ++n; flags[t] = n;", "`flags` at byte 8 stays 0"),
        ('u32 x = flags[t]; while (x != 1) { x = (x + 2) % 16; asm volatile("" : "+r"(x)); }', "the loop never ends"),
    ],
)
def test_a_loop_that_goes_in_circles(loop, state):
    assert f"wait at kernel.cu:1\n    {state}" in report(loop, block=64)


def test_a_wait_with_a_time_limit_is_still_explained():
    body = """__shared__ u64 ready; bar_init(&ready, 2); const long long deadline = clock64() + 2000000000ll;
      for (u32 done = 0; !done;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(shared_address(&ready)));
        if (clock64() > deadline) __trap();
      }"""
    assert "`ready` has 0 of 2 arrivals" in report(body, block=1)


def test_a_cluster_barrier_that_one_block_skips():
    text = report("if (blockIdx.x == 0) cluster_sync(); else while (!*(volatile u32*)flags) {}", grid=2, cluster=2)
    assert "the cluster barrier has 32 of 64 arrivals" in text


GRID_BARRIER = "if (t == 0) { atomicAdd(flags, 1); while (*(volatile u32*)flags < gridDim.x) {} }"


def test_blocks_that_wait_for_one_that_cannot_be_resident():
    with tileweave.simulation(multiprocessors=2):
        text = report(GRID_BARRIER, grid=5, block=1024)
    assert "(and of 3 other blocks)" in text
    assert "`flags` at byte 0 stays 4" in text
    assert "1 more block cannot start" in text


@pytest.mark.parametrize(
    "body",
    [
        GRID_BARRIER,
        # One warp computes for a long time without touching memory, while the others poll.
        """if (t >= 32 || blockIdx.x > 0) { while (!*(volatile u32*)flags) {} return; }
        u32 x = t; for (u32 i = 0; i < 3000000; ++i) x = x * x + i;
        atomicAdd(flags + 1, x); if (t == 0) atomicExch(flags, 4);""",
        # One block counts for ever, and another watches the count.
        """if (t > 0 || blockIdx.x > 1) return;
        if (blockIdx.x == 0) { while (!*(volatile u32*)flags) atomicAdd(flags + 1, 1); return; }
        while (((volatile u32*)flags)[1] < 100000) {}
        atomicExch(flags, 4);""",
        # One warp goes round with another, which alone counts the iterations.
        """__shared__ u32 done; if (blockIdx.x > 0) return;
        if (t < 32) for (u32 i = 1; i <= 40000; ++i) { done = i == 40000; PTX("barrier.sync 0; barrier.sync 0;"); }
        else for (u32 seen = 0; !seen;) { PTX("barrier.sync 0;"); seen = done; PTX("barrier.sync 0;"); }
        flags[0] = 4;""",
        # It gives up after many looks.
        "for (u32 i = 0; i < 100000 && !((volatile u32*)flags)[1]; ++i) {} flags[0] = 4;",
        # The counters are in memory.
        """if (t > 0 || blockIdx.x > 0) return; volatile u32 digits[6] = {};
        while (digits[5] == 0) { u32 i = flags[1]; while (++digits[i] == 9) digits[i++] = 0; }
        flags[0] = 4;""",
        # A failed try_wait lets its thread do what the wait depends on.
        """__shared__ u64 ready; if (t > 0) return; bar_init(&ready, 1); u32 done;
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(shared_address(&ready)));
        if (!done) atomicAdd(flags, 1);""",
    ],
)
def test_waiting_that_ends_is_no_deadlock(body):
    flags = np.zeros(2, np.uint32)
    run(f"KERNEL(u32* flags) {{ const u32 t = threadIdx.x; {body} }}", grid=4, block=64, flags=flags)
    assert flags[0] == 4


@pytest.mark.parametrize("grid", [1, 64])
def test_a_signal_stops_an_endless_kernel_and_the_next_one_runs(grid):
    source = "KERNEL(u32* out, u64 steps) { u32 x = 1; for (u64 i = 0; i < steps; ++i) x = x * x + 2; out[0] = x; }"
    out = np.zeros(1, np.uint32)
    run(source, out=out, steps=0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(source, grid=grid, out=out, steps=2**62)
    finally:
        signal.signal(signal.SIGALRM, previous)
    run(source, out=out, steps=2)
    assert out[0] == 11


def test_warps_that_ask_for_more_registers_than_the_others_give_up():
    source = """KERNEL() {
      if (threadIdx.x < 128) PTX("setmaxnreg.dec.sync.aligned.u32 40;");
      else PTX("setmaxnreg.inc.sync.aligned.u32 %s;");
      __syncthreads();
    }"""
    run(source % 232, block=384)
    with pytest.raises(tileweave.SimulationError, match="setmaxnreg asks for 240 registers"):
        run(source % 240, block=384)
