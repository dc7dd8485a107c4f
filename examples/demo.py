"""Compiles, checks and times the GEMM and attention examples: on the GPU if there is one, else on the simulator."""

import time

import torch
from attention import attention, reference
from gemm import matmul

import tileweave

ON_GPU = torch.cuda.is_available()


def show(name, build, inputs, expected, operations):
    start = time.perf_counter()
    kernel = build()
    compiled = time.perf_counter()
    torch.testing.assert_close(kernel(*inputs).float(), expected, rtol=1e-2, atol=1e-2)
    if ON_GPU:
        milliseconds = tileweave.profiler.do_bench(lambda: kernel(*inputs))
        speed = f"runs in {milliseconds:.3f} ms ({operations / milliseconds / 1e9:.0f} TFLOP/s)"
    else:
        called = time.perf_counter()
        kernel(*inputs)
        speed = f"simulated with race checks in {time.perf_counter() - called:.2f} s"
    print(f"{name}: matches torch; compiled in {compiled - start:.2f} s; {speed}")


def main():
    tileweave.disable_cache()
    print("on", torch.cuda.get_device_name() if ON_GPU else "the simulator")
    options = {"dtype": torch.float16, "device": "cuda" if ON_GPU else "cpu"}

    n = 4096 if ON_GPU else 512
    a, b = torch.randn(2, n, n, **options)
    show(f"GEMM {n}^3", lambda: matmul(n, n, n), (a, b), a.float() @ b.float(), 2 * n**3)

    heads, length = (32, 4096) if ON_GPU else (1, 512)
    q, k, v = torch.randn(3, 1, heads, length, 128, **options)
    show(
        f"causal attention, {heads} x {length} x 128",
        lambda: attention(1, heads, length, 128, True),
        (q, k, v),
        reference(q, k, v, True),
        2 * heads * length**2 * 128,
    )


if __name__ == "__main__":
    main()
