"""What the host pays: to import, to compile, to find a kernel in the disk cache, and to call it.

    python benchmarks/host.py [--tilelang-python PYTHON]

Every sample is a new process, and the contestants take turns. TileLang, if an interpreter has it, compiles the same
examples. Calls are timed only on a GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from peer import renamed

EXAMPLES = Path(__file__).parent.parent / "examples"
KERNELS = {"gemm": "matmul(4096, 4096, 4096)", "attention": "attention(4, 32, 4096, 128, True)"}

ADD = """
import tileweave
import tileweave.language as T

@tileweave.jit
def add(n):
    @T.prim_func
    def kernel(a: T.Tensor((n,), "float32"), b: T.Tensor((n,), "float32"), c: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 128), threads=128) as bx:
            for i in T.Parallel(128):
                c[bx * 128 + i] = a[bx * 128 + i] + b[bx * 128 + i]
    return kernel
"""

EAGER_ADD = """
import tileweave
import tileweave.language as T

@tileweave.jit
def kernel(a, b, c):
    n = T.const("n")
    a: T.Tensor((n,), "float32")
    b: T.Tensor((n,), "float32")
    c: T.Tensor((n,), "float32")
    with T.Kernel(T.ceildiv(n, 128), threads=128) as bx:
        for i in T.Parallel(128):
            c[bx * 128 + i] = a[bx * 128 + i] + b[bx * 128 + i]

def add(n):
    return kernel
"""

TRITON_ADD = """
import triton
import triton.language as tl

@triton.jit
def kernel(a, b, c):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(c + i, tl.load(a + i) + tl.load(b + i))

def add(n):
    return kernel[(n // 128,)]
"""


# Each measurement is a program of its own that prints seconds, so that it finds nothing imported beforehand.
TIMED = """
import time
{setup}
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""

# A burst is too short to fill the launch queue, so the GPU never holds the host up.
CALLS = """
import statistics, time, torch
from {package}_add import add
kernel = add(1024)
a, b, c = (torch.randn(1024, device="cuda") for _ in range(3))
kernel(a, b, c)
torch.testing.assert_close(c, a + b)
bursts = []
for _ in range(100):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(200):
        kernel(a, b, c)
    bursts.append((time.perf_counter() - start) / 200)
print(statistics.median(bursts))
"""


def compiling(package, name):
    # Any process that uses the GPU starts the driver, which takes as long as half a compile.
    setup = f"from {package}_{name} import *\nif torch.cuda.is_available(): torch.cuda.init()"
    return TIMED.format(setup=setup, work=KERNELS[name])


def sample(folder, python, program, **variables):
    command = [python, "-c", f"import sys; sys.path.insert(0, {folder!r})\n{program}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"this measurement failed:{program}\n{done.stderr}")
    return float(done.stdout.split()[-1])


def compare(title, unit, folder, contestants, samples):
    """`contestants` maps a name to an interpreter, a measurement and environment variables."""
    times = {name: [] for name in contestants}
    for _ in range(samples):
        for name, (python, measurement, variables) in contestants.items():
            times[name].append(sample(folder, python, measurement, **variables))
    medians = {name: statistics.median(values) for name, values in times.items()}
    first = next(iter(medians.values()))
    print(title)
    for name, seconds in medians.items():
        print(f"  {name:32} {seconds * {'ms': 1e3, 'us': 1e6}[unit]:9.2f} {unit}  {seconds / first:7.3f} x", flush=True)


def write_modules(folder):
    sources = {"add": ADD, **{name: (EXAMPLES / f"{name}.py").read_text() for name in KERNELS}}
    for name, source in sources.items():
        Path(folder, f"tileweave_{name}.py").write_text(source)
        Path(folder, f"tilelang_{name}.py").write_text(renamed(source))
    Path(folder, "triton_add.py").write_text(TRITON_ADD)
    Path(folder, "eager_add.py").write_text(EAGER_ADD)


def succeeds(python, program):
    return subprocess.run([python, "-c", program], capture_output=True).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tilelang-python", default=sys.executable, help="an interpreter that has TileLang")
    parser.add_argument("--samples", type=int, default=3)
    options = parser.parse_args()
    own, rival = sys.executable, options.tilelang_python
    has_tilelang = succeeds(rival, "import tilelang")

    with tempfile.TemporaryDirectory() as folder:
        write_modules(folder)
        # An installed package has its bytecode, and a checkout may not.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        succeeds(own, "import tileweave, tileweave.language; tileweave.compile")
        warm = {"TILEWEAVE_DEFAULT_TARGET": "cuda", "TILEWEAVE_CACHE_DIR": folder, "TILELANG_CACHE_DIR": folder}
        # The last variable turns off NVRTC's own cache.
        cold = warm | {"TILELANG_DISABLE_CACHE": "1", "CUDA_CACHE_DISABLE": "1"}

        imports = {
            name: (own, TIMED.format(setup="", work=f"import {name}"), {})
            for name in ("torch", "tileweave, tileweave.language")
        }
        compare("import", "ms", folder, imports, options.samples)

        for name in KERNELS:
            measurement = compiling("tileweave", name)
            sample(folder, own, measurement, **warm)
            compiles = {"tileweave, cold": (own, measurement, cold), "tileweave, from disk": (own, measurement, warm)}
            if has_tilelang:
                compiles["TileLang, cold"] = (rival, compiling("tilelang", name), cold)
            compare(f"trace and compile {KERNELS[name]}", "ms", folder, compiles, options.samples)

        if not succeeds(own, "import torch; assert torch.cuda.is_available()"):
            return
        calls = {"tileweave": (own, CALLS.format(package="tileweave"), warm)}
        calls["tileweave, eager style"] = (own, CALLS.format(package="eager"), warm)
        if succeeds(own, "import triton"):
            calls["Triton"] = (own, CALLS.format(package="triton"), {})
        if has_tilelang:
            calls["TileLang"] = (rival, CALLS.format(package="tilelang"), warm)
        compare("call a kernel with three tensors", "us", folder, calls, options.samples)


if __name__ == "__main__":
    main()
