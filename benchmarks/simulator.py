"""What simulating costs: beside a compile, with and without the race check, at ten times the work, and in memory.

    python benchmarks/simulator.py

It needs no GPU. Each time is the least of a few runs, in which the contestants take turns. "CPU" sums all threads.
"""

import os
import resource
import sys
import time
from pathlib import Path

import torch

import tileweave
import tileweave.language as T

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import attention
import gemm
import softmax

REPEATS = 5


def race(*contestants):
    """The wall and CPU seconds of each."""
    samples = [[] for _ in contestants]
    for _ in range(REPEATS):
        for contestant, times in zip(contestants, samples, strict=True):
            wall, cpu = time.perf_counter(), time.process_time()
            contestant()
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [tuple(map(min, zip(*times, strict=True))) for times in samples]


def checked_call(kernel, reference, *shapes):
    inputs = [torch.randn(shape, dtype=torch.float16) for shape in shapes]
    torch.testing.assert_close(kernel(*inputs).float(), reference(*(x.float() for x in inputs)), rtol=1e-2, atol=5e-2)
    return lambda: kernel(*inputs)


def gemm_call(scale):
    return checked_call(gemm.matmul(512 * scale, 512, 512), torch.matmul, (512 * scale, 512), (512, 512))


def attention_call(scale):
    kernel = attention.attention(1, scale, 512, 128, False)
    return checked_call(kernel, lambda *qkv: attention.reference(*qkv, False), *[(1, scale, 512, 128)] * 3)


def softmax_call(scale):
    return checked_call(softmax.softmax(256 * scale, 4096), lambda x: x.softmax(dim=1), (256 * scale, 4096))


def unchecked(call):
    def run():
        with tileweave.simulation(check_races=False):
            call()

    return run


def sparse_read_bytes():
    """How much the process grows while a kernel reads 200 bytes of a tensor of 2 GiB."""

    @T.prim_func
    def sample(X: T.Tensor((2**29,), "float32"), Y: T.Tensor((50,), "float32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(50):
                Y[i] = X[i * 10_000_000]

    kernel = tileweave.compile(sample)
    softmax.softmax(1, 128)(torch.zeros(1, 128, dtype=torch.float16))  # A process's first call imports the runtime.
    huge, out = torch.empty(2**29), torch.empty(50)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    kernel(huge, out)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024


def main():
    os.environ["TILEWEAVE_DEFAULT_TARGET"] = "sim"
    torch.set_num_threads(1)
    tileweave.disable_cache()
    print(f"reading 200 bytes of a 2 GiB tensor raises the peak memory by {sparse_read_bytes() / 2**20:.1f} MiB")

    program = gemm.matmul(512, 512, 512).prim_func
    compiling, running = race(lambda: tileweave.compile(program, out_idx=[-1]), gemm_call(1))
    print(f"GEMM, 512^3: {compiling[1]:.3f} s CPU to compile, {running[1]:.3f} s CPU to simulate\n")

    print(f"| kernel | CPU s | unchecked | ratio | 10x the work | ratio | cores busy, of {os.cpu_count()} |")
    print("|---|---|---|---|---|---|---|")
    workloads = {"GEMM, 512^3": gemm_call, "attention, 512 x 128": attention_call, "softmax, 256 x 4096": softmax_call}
    for name, make_call in workloads.items():
        call = make_call(1)
        (_, checked), (_, plain), (wall, large) = race(call, unchecked(call), make_call(10))
        print(
            f"| {name} | {checked:.3f} | {plain:.3f} | {checked / plain:.1f} | {large:.2f} | {large / checked:.1f} "
            f"| {large / wall:.1f} |"
        )


if __name__ == "__main__":
    main()
