"""What kernels.py measures: each example at a realistic size, with the library calls that do the same work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import attention_mla
import fp8_cast
import torch
from add import add
from attention import attention
from attention_backward import attention_backward
from gemm import matmul
from gemm_fp8 import matmul_fp8
from gemm_fp8 import reference as block_scaled_reference
from gemm_unscaled import matmul_unscaled_fp8
from gemv import gemv
from rms_norm import rms_norm
from softmax import softmax
from torch.nn.attention import SDPBackend, sdpa_kernel

import tileweave.language as T

TERA, GIGA = 1e12, 1e9
BATCH, HEADS, LENGTH, DIM = 4, 32, 4096, 128
ROWS, COLUMNS = 32768, 4096  # 256 MiB of 16-bit values.


@dataclass
class Workload:
    name: str
    example: object  # A `tileweave.jit` function.
    arguments: tuple
    operands: Callable
    reference: Callable
    rivals: dict  # The first is the yardstick.
    amount: float  # Of `unit`, times seconds.
    unit: str = "TFLOP/s"
    tolerance: float = 5e-3
    fast_math: bool = False
    unchecked: tuple = ()  # Rivals that do other work of the same size.
    result: Callable = field(default=lambda output: output)

    def trace(self):
        return self.example.get_tir(*self.arguments)

    @property
    def pass_configs(self):
        return {"tl.enable_fast_math": self.fast_math}


def randn(*shapes, dtype=torch.float16):
    return tuple(torch.randn(shape, device="cuda").to(dtype) for shape in shapes)


def gemm(m, n, k, dtype="float16", dynamic=False):
    return Workload(
        f"GEMM {dtype} {m}x{n}x{k}" + (", dynamic sizes" if dynamic else ""),
        matmul,
        (*(T.dynamic("m, n, k") if dynamic else (m, n, k)), 128, 256, 64, 4, 256, dtype),
        partial(randn, (m, k), (k, n), dtype=getattr(torch, dtype)),
        lambda a, b: a.float() @ b.float(),
        {"cuBLAS": torch.matmul},
        2 * m * n * k / TERA,
    )


def scaled_mm(a, b, one, *, fast):
    return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=fast)


def gemm_fp8(n):
    one = torch.ones((), device="cuda")
    return Workload(
        f"GEMM fp8 {n}x{n}x{n}",
        matmul_unscaled_fp8,
        (n,),
        partial(randn, (n, n), (n, n), dtype=torch.float8_e4m3fn),
        lambda a, b: a.float() @ b.float().T,
        {"_scaled_mm, fast accumulation": partial(scaled_mm, one=one, fast=True)},
        2 * n**3 / TERA,
        tolerance=2e-2,
    )


def gemm_block_scaled(n):
    one = torch.ones((), device="cuda")

    def operands():
        scales = (torch.rand(rows, n // 128, device="cuda") for rows in (n, n // 128))
        return *randn((n, n), (n, n), dtype=torch.float8_e4m3fn), *scales

    rival = "_scaled_mm, one scale"
    rivals = {rival: lambda a, b, *_: scaled_mm(a, b, one, fast=False)}
    name = f"GEMM fp8 with block scales {n}x{n}x{n}"
    return Workload(
        name, matmul_fp8, (n, n, n), operands, block_scaled_reference, rivals, 2 * n**3 / TERA, unchecked=(rival,)
    )


def sdpa(backend, causal, q, k, v):
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def attention_operations(causal):
    return 4 * BATCH * HEADS * LENGTH**2 * DIM / (2 if causal else 1) / TERA


def attention_forward(causal):
    return Workload(
        "attention forward" + (", causal" if causal else ""),
        attention,
        (BATCH, HEADS, LENGTH, DIM, causal),
        partial(randn, *[(BATCH, HEADS, LENGTH, DIM)] * 3),
        lambda *qkv: sdpa(SDPBackend.EFFICIENT_ATTENTION, causal, *(x.float() for x in qkv)),
        {
            "cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION, causal),
            "flash": partial(sdpa, SDPBackend.FLASH_ATTENTION, causal),
        },
        attention_operations(causal),
        fast_math=True,
    )


def attention_gradients(causal):
    aten = torch.ops.aten
    saved = {}

    def operands():
        q, k, v, d_out = randn(*[(BATCH, HEADS, LENGTH, DIM)] * 4)
        out, log_totals, *saved["state"] = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, causal)
        return q, k, v, out, d_out, log_totals.squeeze(-1)

    def cudnn(q, k, v, out, d_out, log_totals):
        q_starts, k_starts, q_length, k_length, seed, offset, _ = saved["state"]
        return aten._scaled_dot_product_cudnn_attention_backward(
            d_out,
            q,
            k,
            v,
            out,
            log_totals[..., None],
            seed,
            offset,
            None,
            q_starts,
            k_starts,
            q_length,
            k_length,
            0.0,
            causal,
        )

    def reference(q, k, v, _out, d_out, _log_totals):
        inputs = [x.float().requires_grad_() for x in (q, k, v)]
        return torch.stack(
            torch.autograd.grad(sdpa(SDPBackend.EFFICIENT_ATTENTION, causal, *inputs), inputs, d_out.float())
        )

    return Workload(
        "attention backward" + (", causal" if causal else ""),
        attention_backward,
        (BATCH, HEADS, LENGTH, DIM, causal),
        operands,
        reference,
        {"cuDNN": cudnn},
        2.5 * attention_operations(causal),
        fast_math=True,
        result=torch.stack,
    )


def mla_decode(batch=128, heads=128, length=4096):
    def by_matmuls(q, q_rope, kv, k_rope):
        return ((q @ kv.mT + q_rope @ k_rope.mT) * 576**-0.5).softmax(-1) @ kv

    return Workload(
        "MLA decode",
        attention_mla.mla_decode,
        (batch, heads, length),
        partial(randn, *[(batch, rows, width) for rows in (heads, length) for width in (512, 64)]),
        attention_mla.reference,
        {"torch": by_matmuls},
        2 * batch * heads * length * (576 + 512) / TERA,
        tolerance=2e-2,
        fast_math=True,
    )


def streaming(name, example, arguments, operands, reference, moved, **options):
    """A memory-bound kernel that reads and writes `moved` bytes, against a copy that moves as many."""
    source = torch.randint(255, (moved // 2,), dtype=torch.uint8, device="cuda")
    rivals = {"copy": lambda *_: source.clone()}
    return Workload(
        name, example, arguments, operands, reference, rivals, moved / GIGA, "GB/s", unchecked=("copy",), **options
    )


def workloads():
    for dtype in ("float16", "bfloat16"):
        for shape in [(2048,) * 3, (4096,) * 3, (8192,) * 3, (8192, 1024, 8192), (4096, 14336, 4096), (4000,) * 3]:
            yield gemm(*shape, dtype)
    yield gemm(4096, 4096, 4096, dynamic=True)
    yield from (gemm_fp8(4096), gemm_fp8(8192), gemm_block_scaled(4096))
    yield from (make(causal) for make in (attention_forward, attention_gradients) for causal in (False, True))
    yield mla_decode()

    shape, size = (ROWS, COLUMNS), ROWS * COLUMNS
    yield streaming("add", add, randn((size,), (size,)), partial(randn, (size,), (size,)), torch.add, 6 * size)
    yield streaming(
        "softmax", softmax, shape, partial(randn, shape), lambda x: x.float().softmax(1), 4 * size, fast_math=True
    )
    yield streaming(
        "RMS norm",
        rms_norm,
        shape,
        partial(randn, shape, (COLUMNS,)),
        lambda x, w: torch.nn.functional.rms_norm(x.float(), (COLUMNS,), w.float(), 1e-6),
        4 * size,
    )
    yield streaming(
        "fp8 cast",
        fp8_cast.fp8_cast,
        shape,
        partial(randn, shape, dtype=torch.bfloat16),
        lambda x: fp8_cast.reference(x)[0],
        3 * size + size // 32,
        result=lambda outputs: outputs[0],
    )
    yield streaming(
        "GEMV", gemv, shape, partial(randn, shape, (COLUMNS,)), lambda a, x: a.float() @ x.float(), 2 * size
    )
