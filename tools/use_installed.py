"""Uses an installed tileweave as a newcomer would: use_installed.py alone|torch|tilelang EXTRA."""

import importlib
import importlib.util
import pkgutil
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import tileweave
import tileweave.language as T

COMPANY, EXTRA = sys.argv[1:]
BIN = Path(sys.executable).parent
PACKAGE = Path(tileweave.__file__).parent


def matmul(T):
    @T.prim_func
    def gemm(A: T.Tensor((64, 96), "float16"), B: T.Tensor((96, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[0, k * 32], left)
                T.copy(B[k * 32, 0], right)
                T.gemm(left, right, total)
            T.copy(total, C)

    return gemm


@T.macro
def clipped(value, limit):
    return limit if value > limit else value


@tileweave.jit(target="sim")
def running_sums(x, limit: T.int32):
    """The tracer rewrites Python's syntax tree, so this uses the constructs that change between its versions."""
    n = T.const("n")
    x: T.Tensor[(n,), T.int32]
    sums = T.empty((n,), T.int32)
    with T.Kernel(1, threads=1):
        total = T.alloc_var(T.int32, 0)
        for i in range(n):
            if 0 < x[i] < 100 and not any(False for _ in range(2)):
                total += clipped(x[i], limit)
            sums[i] = total
    return sums


def import_every_module(missing=()):
    for module in pkgutil.walk_packages([str(PACKAGE)], "tileweave.", onerror=lambda name: None):
        try:
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            if error.name not in missing:
                raise


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def multiply(convert):
    a = (np.arange(64 * 96) % 5).astype(np.float16).reshape(64, 96)
    b = a.reshape(96, 64)
    kernel = tileweave.compile(matmul(T), out_idx=[-1], target="sim")
    kernel.export_library("gemm.so")
    for each in (kernel, tileweave.load("gemm.so")):
        product = each(convert(a), convert(b))
        assert type(product) is type(convert(a))
        assert (np.asarray(product) == a.astype(np.float32) @ b.astype(np.float32)).all()
    assert "<style>" in kernel.explain().to_html()
    assert "wgmma" in tileweave.compile(matmul(T), target="cuda -arch=sm_90").get_kernel_source()


def alone():
    assert importlib.util.find_spec("torch") is None
    assert PACKAGE.is_relative_to(sys.prefix)
    assert (PACKAGE / "py.typed").exists()
    assert "class Builder" in (PACKAGE / "_core.pyi").read_text()
    assert tileweave.__version__ in output_of(BIN / "tileweave", "--version")
    report = output_of(BIN / "tileweave", "doctor")
    for library in ("NVRTC", "NVSHMEM") if EXTRA == "nvshmem" else ("NVRTC",):
        assert re.search(rf"{library} +ok .*{re.escape(sys.prefix)}", report), report
    import_every_module(missing=["torch"])
    multiply(np.asarray)
    assert running_sums(np.array([1, -2, 9, 200], np.int32), 5).tolist() == [1, 1, 6, 6]
    assert ": 0 entries" not in output_of(BIN / "tileweave", "cache")
    output_of(BIN / "tileweave", "cache", "clear")
    assert ": 0 entries" in output_of(BIN / "tileweave", "cache")
    return "without torch"


def with_torch():
    import torch

    import_every_module()
    multiply(torch.from_numpy)
    return f"with torch {torch.__version__}"


def beside_tilelang():
    import tilelang
    import tilelang.language

    assert not Path(tilelang.__file__).is_relative_to(PACKAGE)
    assert "gemm" in str(matmul(tilelang.language))
    multiply(np.asarray)
    Path("which.py").write_text("import tilelang.language as T\nprint(T.prim_func.__module__)")
    assert "tileweave" in output_of(BIN / "tileweave", "run", "which.py")
    assert "tileweave" not in output_of(sys.executable, "which.py")
    return f"beside TileLang {tilelang.__version__}"


if __name__ == "__main__":
    company = {"alone": alone, "torch": with_torch, "tilelang": beside_tilelang}[COMPANY]()
    print(f"tileweave {tileweave.__version__} works on Python {platform.python_version()} {company}")
