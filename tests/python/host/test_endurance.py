import ctypes
import gc
import inspect
import os
import runpy
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tileweave
from host_kernels import add, copy_rows
from tileweave._jit import _program


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h")]


def resources():
    """Heap bytes, Python objects, open files and threads."""
    gc.collect()
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo.restype = _MallocInfo
    heap = mallinfo()
    return (
        heap.in_use + heap.mapped,
        len(gc.get_objects()),
        *(len(os.listdir(f"/proc/self/{x}")) for x in ("fd", "task")),
    )


def assert_no_leak(work, times, bytes_each):
    for _ in range(10):
        work()
    before = resources()
    for _ in range(times):
        work()
    heap, objects, files, threads = (after - earlier for after, earlier in zip(resources(), before, strict=True))
    assert heap < times * bytes_each and objects < times / 2 and files <= 0 and threads <= 0


def test_ten_thousand_calls_leak_nothing(device):
    kernel, x = tileweave.compile(add(block=32), out_idx=-1), torch.ones(8, device=device)
    assert_no_leak(lambda: kernel(x, x), 10_000, bytes_each=16)


def test_refused_calls_leak_nothing(device):
    kernel, x = tileweave.compile(add(), out_idx=-1), torch.ones(8, device=device)

    def refused():
        with pytest.raises(RuntimeError, match="shape"):
            kernel(x, x[1:])

    assert_no_leak(refused, 2_000, bytes_each=32)


def test_a_thousand_loads_from_the_cache_leak_nothing(device, cache):
    x = torch.ones(8, device=device)

    def load_and_call():
        _program._recent.clear()
        tileweave.compile(add(block=32), out_idx=-1)(x, x)

    assert_no_leak(load_and_call, 1_000, bytes_each=100)
    assert len(list(cache.iterdir())) == 1


def test_compiles_leak_nothing(device, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_DISABLE_CACHE", "1")
    x = torch.ones(8, device=device)
    assert_no_leak(lambda: tileweave.compile(add(block=32), out_idx=-1)(x, x), 100, bytes_each=1000)


def test_sixteen_threads_compile_and_call_at_once(device, compiles):
    x = torch.randn(16, 80, device=device).half()

    def work(index):
        own = tileweave.compile(add(dtype="float16", offset=index % 4), out_idx=-1)
        shared = tileweave.compile(copy_rows(), out_idx=-1)
        for start in range(10):
            view = x[:, start : start + 64]
            assert torch.equal(shared(view), view)
            torch.testing.assert_close(own(x[index], x[index]), x[index] * 2 + index % 4)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert len(compiles) == 4 + 2


def test_threads_may_trace_at_once_while_garbage_is_collected():
    """Early releases of Python 3.11 keep one count of the parser's depth for all threads."""

    def trace(depth):
        if depth > 0:
            return trace(depth - 1)
        return runpy.run_path(inspect.getfile(add))["add"]()

    def let_others_run(*_):
        time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_others_run)
    gc.set_threshold(50, 1 << 20, 1 << 20)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len({str(function) for function in pool.map(trace, range(12))}) == 1
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_others_run)
