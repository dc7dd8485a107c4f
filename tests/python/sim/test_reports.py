"""Reports on tile programs speak of the Python source: its lines, its buffers and its macros."""

import linecache
import re

import numpy as np
import pytest

import tileweave
import tileweave.language as T

pytestmark = pytest.mark.sim


def report(program, *arrays, **options):
    """The report, and the source lines that it points to."""
    with pytest.raises(tileweave.SimulationError) as caught:
        tileweave.compile(program, **options)(*arrays)
    places = re.findall(r"(?:at|from) (\S+\.py):(\d+)", str(caught.value))
    return str(caught.value), {linecache.getline(file, int(line)).strip() for file, line in places}


def ramp(size):
    return np.arange(size, dtype=np.float32)


def test_a_race_in_shared_memory_gives_both_lines_and_the_macro_call():
    @T.macro
    def stage(X, staged, i):
        staged[i] = X[i]

    @T.prim_func
    def reverse(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            staged = T.alloc_shared((64,), "float32")
            tx = T.get_thread_binding()
            stage(X, staged, tx)
            Y[tx] = staged[63 - tx]

    for seed in range(4):
        with tileweave.simulation(seed=seed):
            text, lines = report(reverse, ramp(64), ramp(64), pass_configs={"tl.disable_thread_storage_sync": True})
        assert text.startswith("race on `staged`")
        assert text.endswith(f"seed {seed}")
        assert lines == {"staged[i] = X[i]", "stage(X, staged, tx)", "Y[tx] = staged[63 - tx]"}


def test_blocks_that_accumulate_without_atomics_race():
    @T.prim_func
    def column_sums(X: T.Tensor((4, 64), "float32"), Sums: T.Tensor((64,), "float32")):
        with T.Kernel(4, threads=64) as row:
            for i in T.Parallel(64):
                Sums[i] += X[row, i]

    text, lines = report(column_sums, 1 + ramp(256).reshape(4, 64), ramp(64))
    assert text.startswith("race on `Sums`")
    assert len(set(re.findall(r"thread \d+ of block (\d)", text))) == 2
    assert lines == {"Sums[i] += X[row, i]"}


def test_a_deadlock_names_the_barrier_and_its_state():
    @T.prim_func
    def stuck(X: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=256):
            tx = T.get_thread_binding()
            if tx < 128:
                T.sync_threads(3, 256)
            X[tx] = 1

    text, lines = report(stuck, ramp(256))
    assert text.startswith("deadlock")
    assert "barrier 3 has 128 of 256 arrivals" in text
    assert lines == {"T.sync_threads(3, 256)"}


def test_running_over_the_end_of_a_shared_buffer_is_out_of_bounds_even_into_another():
    @T.prim_func
    def gather(X: T.Tensor((64,), "float32"), Index: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=64):
            first = T.alloc_shared((64,), "float32")
            second = T.alloc_shared((64,), "float32")
            T.copy(X, first)
            T.copy(X, second)
            for i in T.Parallel(64):
                a = first[i + Index[0]]
                b = second[i + Index[1]]
                X[i] = a + b

    for name, index in [("first", [6, 0]), ("second", [0, 6])]:
        text, lines = report(gather, ramp(64), np.array(index, np.int32))
        assert text.startswith(f"out of bounds: read of 4 bytes at byte 256 of `{name}`, which has 256 bytes")
        assert [f"= {name}[" in line for line in lines] == [True]


@pytest.mark.parametrize("access", ["read", "write", "atomic", "conditional read"])
@pytest.mark.parametrize("index", [-64, -1, 64, 127])
def test_one_thread_that_strays_into_a_neighbouring_shared_buffer_is_out_of_bounds(access, index):
    @T.prim_func
    def stray(X: T.Tensor((64,), "float32"), index: T.int32):
        with T.Kernel(1, threads=64):
            before = T.alloc_shared((64,), "float32")
            middle = T.alloc_shared((64,), "float32")
            after = T.alloc_shared((64,), "float32")
            tx = T.get_thread_binding()
            for tile in [before, middle, after]:
                T.copy(X, tile)
            if access == "conditional read":
                X[tx] = middle[index] if tx == 5 else after[tx]
            elif tx == 5:
                if access == "read":
                    X[tx] = before[0] + middle[index] + after[0]
                elif access == "write":
                    middle[index] = 1
                else:
                    T.atomic_add(middle[index], 1)
            X[tx] += before[tx] + middle[tx] + after[tx]

    text, lines = report(stray, ramp(64), index)
    kind = "read" if "read" in access else "write"
    assert text.startswith(f"out of bounds: {kind} of 4 bytes at byte {4 * index} of `middle`, which has 256 bytes")
    assert "thread 5 of block 0" in text and ["middle[index]" in line for line in lines] == [True]
    tileweave.compile(stray)(ramp(64), 63)


def test_branches_that_use_neighbouring_shared_buffers_are_in_bounds():
    @T.prim_func
    def reverse(X: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            low = T.alloc_shared((16,), "float32")
            high = T.alloc_shared((16,), "float32")
            tx = T.get_thread_binding()
            value = X[31 - tx]
            if tx < 16:
                low[tx] = value
            else:
                high[tx - 16] = value
            X[tx] = T.if_then_else(tx < 16, low[tx], high[tx - 16]) + low[0] - high[0]

    x = ramp(32)
    tileweave.compile(reverse)(x)
    assert x.tolist() == (ramp(32)[::-1] + 16).tolist()


def test_an_unguarded_access_past_a_tensor_is_out_of_bounds():
    @T.prim_func
    def fill(X: T.Tensor((100,), "float32")):
        with T.Kernel(2, threads=64) as bx:
            X[bx * 64 + T.get_thread_binding()] = 1

    text, _ = report(fill, ramp(100), pass_configs={"tl.disable_safe_memory_legalize": True})
    assert re.match(r"out of bounds: write of 4 bytes at byte 400 of `X`.*\n.*thread 36 of block 1", text)


def test_a_tile_that_is_only_half_filled_is_reported_where_it_is_used():
    @T.prim_func
    def half_filled(X: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            staged = T.alloc_shared((64,), "float32")
            T.copy(X[:32], staged[:32])
            for i in T.Parallel(64):
                X[i] = staged[i] * 2

    text, lines = report(half_filled, ramp(64))
    assert text.startswith("uninitialised shared memory reaches a result: nothing had written `staged` at byte 128")
    assert lines == {"X[i] = staged[i] * 2"}


def test_a_fault_in_extern_code_is_at_the_line_that_calls_it():
    source = """__device__ void bump(int* x) { const int t = threadIdx.x;
      if (t == 0) { while (atomicCAS(x, 0, 1)) {} x[1] += 1; atomicExch(x, 0); }
    }"""

    @T.prim_func
    def unfenced(X: T.Tensor((2,), "int32")):
        with T.Kernel(2, threads=32):
            T.import_source(source)
            T.call_extern("handle", "bump", T.address_of(X[0]))

    text, lines = report(unfenced, np.zeros(2, np.int32))
    assert "kernel.cu" not in text
    assert lines == {'T.call_extern("handle", "bump", T.address_of(X[0]))'}
