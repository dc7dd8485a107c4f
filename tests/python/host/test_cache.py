import errno
import os
import runpy
import subprocess
import sys

import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import add, python_environment, run_python
from tileweave._build import _cache
from tileweave._jit import _program


def compile_as_a_new_process(*args, **options):
    _program._recent.clear()
    return tileweave.compile(*args, **options)


def test_a_hit_behaves_like_a_compile(device, compiles):
    x = torch.ones(5, device=device)
    first = tileweave.compile(add(), -1)
    for again in (tileweave.compile(add(), 2), compile_as_a_new_process(add(), -1)):
        assert again(x, x).tolist() == [2] * 5
        assert (again.get_kernel_source(), again._compiler_log) == (first.get_kernel_source(), first._compiler_log)
    assert len(compiles) == 1


def test_whatever_changes_the_kernel_changes_the_key(compiles):
    variations = [
        (add(), {}),
        (add(offset=1e-9), {}),
        (add(offset=1.0000001e-9), {}),
        (add(), {"out_idx": -1}),
        (add(), {"target": "sim -arch=sm_80"}),
        (add(), {"compile_flags": "-DX"}),
        (add(), {"pass_configs": {"tl.enable_fast_math": True}}),
    ]
    for function, options in variations:
        tileweave.compile(function, **options)
    assert len(compiles) == len(variations)


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data.replace(b"add", b"sub")]
)
def test_a_damaged_entry_costs_one_compile(cache, compiles, damage):
    tileweave.compile(add())
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    compile_as_a_new_process(add())
    compile_as_a_new_process(add())
    assert len(compiles) == 2


def test_a_folder_that_cannot_be_made_costs_a_compile(cache, compiles):
    cache.parent.write_text("a file is in the way")
    compile_as_a_new_process(add())
    compile_as_a_new_process(add())
    assert len(compiles) == 2


def test_a_full_disk_leaves_nothing_behind(cache, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert "add" in tileweave.compile(add()).get_kernel_source()
    assert not list(cache.iterdir())


def test_a_killed_writer_blocks_nobody(cache, compiles):
    program = """
        import os, tileweave, host_kernels
        os.replace = lambda *args: os.kill(os.getpid(), 9)
        tileweave.compile(host_kernels.add())
    """
    assert run_python("-c", program, check=False).returncode == -9
    for leftover in cache.iterdir():
        os.utime(leftover, (0, 0))
    tileweave.compile(add())
    assert len(compiles) == 1 and len(list(cache.iterdir())) == 1


def test_eight_processes_compile_one_kernel_once(cache):
    program = "import tileweave as t, host_kernels as k; t.set_log_level('info'); t.compile(k.matmul(64, 64, 64))"
    processes = [
        subprocess.Popen([sys.executable, "-c", program], env=python_environment(), stderr=subprocess.PIPE, text=True)
        for _ in range(8)
    ]
    logs = [process.communicate(timeout=200)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, logs
    assert "".join(logs).count("compiled matmul") == 1


def test_a_lock_that_is_held_too_long_costs_only_the_wait(cache, monkeypatch):
    monkeypatch.setattr(_cache, "_LONGEST_WAIT_SECONDS", 0.05)
    key = _cache.make_key()
    with _cache.exclusively(key):
        with _cache.exclusively(key):
            _cache.write(key, b"entry")
        assert (cache / f"{key}.lock").exists()
    assert [entry.name for entry in cache.iterdir()] == [key]


def test_the_entries_used_least_lately_go_first(cache, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_CACHE_LIMIT_MB", "1")
    a, b, c, d = map(_cache.make_key, "abcd")
    for age, key in enumerate((a, b, c)):
        _cache.write(key, bytes(300_000))
        os.utime(cache / key, (age, age))
    assert _cache.read(a)
    _cache.write(d, bytes(300_000))
    assert {entry.name for entry in cache.iterdir()} == {a, c, d}


def test_the_cache_can_be_switched_off(cache, compiles, monkeypatch):
    tileweave.disable_cache()
    try:
        tileweave.compile(add())
    finally:
        tileweave.enable_cache()
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    tileweave.compile(add())
    assert len(compiles) == 2 and not cache.exists() and not tileweave.is_cache_enabled()


def test_a_kernel_that_has_moved_is_a_hit_and_reports_its_new_line(device, compiles, tmp_path):
    source = """
import tileweave.language as T
n = T.dynamic("n")
@T.prim_func
def short(x: T.Tensor((n,), "float32")):
    assert n < 4, "too long"
    with T.Kernel(1):
        x[0] = 1
"""
    for name, blank_lines in (("old.py", 0), ("new.py", 10)):
        (tmp_path / name).write_text("\n" * blank_lines + source)
        kernel = tileweave.compile(runpy.run_path(str(tmp_path / name))["short"])
        with pytest.raises(RuntimeError, match=f"{name}:{6 + blank_lines}: too long"):
            kernel(torch.ones(4, device=device))
    assert len(compiles) == 1


def test_an_edit_of_an_included_file_is_seen(cache, tmp_path):
    @T.prim_func
    def answer(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32, prelude="#include <answer.h>"):
            out[0] = T.call_extern("int32", "the_answer")

    for value in (1, 2):
        (tmp_path / "answer.h").write_text(f"__device__ int the_answer() {{ return {value}; }}")
        assert tileweave.compile(answer, 0, compile_flags=[f"-I{tmp_path}"])().item() == value


def test_later_folders_are_read_and_only_the_first_is_written(cache, compiles, monkeypatch, tmp_path):
    tileweave.compile(add(), -1)
    shipped = sorted(cache.iterdir())
    monkeypatch.setenv("TILEWEAVE_CACHE_DIR", os.pathsep.join([str(tmp_path / "own"), str(cache.parent)]))
    compile_as_a_new_process(add(), -1)
    assert len(compiles) == 1
    tileweave.compile(add(offset=1), -1)
    assert sorted(cache.iterdir()) == shipped and any((tmp_path / "own" / cache.name).iterdir())
