"""The shapes that serving a model brings: few rows, partial waves, short and long sequences, and paged caches."""

import functools
from functools import partial

import attention_fp8
import attention_paged
import gemm_int4
import linear
import torch
from attention import attention
from attention_decode import attention_decode
from attention_gqa import attention_gqa

from . import attentions
from .products import FP8, TILES, int4_operands, product
from .workload import Workload, configs, memory_bound, randn

CONTIGUOUS = "contiguous"
LINEAR_SHAPES = [
    *((m, 4096, 4096) for m in (1, 16, 64, 128, 256, 512)),
    *((m, 14336, 4096) for m in (8, 192)),
    (32, 4096, 14336),
    (1536, 4096, 4096),  # 1.5 waves of 128 x 256 tiles.
    (2304, 4096, 4096),  # 2.2 waves.
]
# The length, the dimension and whether it is causal. Each has 32768 tokens, and 2048 values for each token.
ATTENTION_SHAPES = [
    *((length, 128, causal) for length in (256, 1024, 32768) for causal in (False, True)),
    *((2048, dim, causal) for dim in (64, 256) for causal in (False, True)),
]


def linear_tiles(m, n):
    """Tiles that give each SM about one, or several small ones."""
    rows = max(16, 1 << (m - 1).bit_length())
    if m <= 64 and n > 8192:
        return (rows, 128, 128, 4, 128), (rows, 64, 128, 4, 128), (rows, 112, 128, 4, 64), (rows, 128, 64, 6, 128)
    if m <= 64:
        return (rows, 32, 256, 3, 128), (rows, 32, 128, 6, 128), (rows, 64, 128, 4, 128), (rows, 16, 256, 4, 128)
    if m * n <= 256 * 4096:
        return (64, 64, 128, 4, 128), (128, 64, 128, 4, 256), (128, 32, 128, 4, 256), (64, 128, 128, 4, 128)
    if m < 1024:
        return (128, 128, 64, 4, 256), (192, 112, 64, 4, 384), (128, 128, 128, 3, 256), (64, 256, 64, 4, 128)
    return (128, 256, 64, 4, 256), (192, 256, 64, 4, 384), (192, 192, 64, 4, 384), (128, 192, 64, 4, 256)


def linear_relu(m, n, k):
    return product(
        "linear",
        linear.linear,
        *(m, n, k),
        configs(TILES, *linear_tiles(m, n)),
        operands=partial(randn, (m, k), (n, k), (n,)),
        reference=linear.reference,
        libraries={"cuBLAS": lambda x, w, bias: torch._addmm_activation(bias, x, w.T)},  # The ReLU is fused.
        group="linear",
        suits_defaults=False,
    )


def int4_decode(m, n, k):
    tiles = (16, 64, 2, 3, 128), (16, 128, 4, 2, 256), (16, 128, 2, 4, 256), (16, 64, 1, 4, 128)
    return memory_bound(
        f"int4 GEMM {m}x{n}x{k}",
        gemm_int4.matmul_int4,
        (m, n, k),
        configs=configs("block_M block_N groups stages threads", *tiles),
        operands=partial(int4_operands, m, n, k),
        moved=n * k // 2 + n * k // 64,
        reference=lambda a, w, scales: a.float() @ gemm_int4.dequantize(w, scales).float().T,
        group="int4 decode",
        suits_defaults=False,
    )


def any_attention(length, dim, causal):
    shape = (32768 // length, 2048 // dim, length, dim)
    tiles = {
        64: [(192, 128, 2, 384), (128, 128, 3, 256), (128, 256, 2, 256), (256, 64, 3, 512)],
        128: [(128, 128, 2, 256), (128, 64, 2, 256), (64, 64, 2, 128), (128, 128, 3, 256)],
        256: [(128, 80, 2, 256), (128, 64, 2, 256), (128, 48, 3, 256)],
    }
    return Workload(
        f"attention {length}x{dim}" + (", causal" if causal else ""),
        attention,
        (*shape, causal),
        configs("block_M block_N stages threads", *tiles[dim]),
        operands=partial(randn, shape, shape, shape),
        amount=attentions.operations(*shape, causal),
        reference=lambda *qkv: attentions.in_float32(*qkv, causal),
        libraries={"cuDNN": lambda *qkv: attentions.LIBRARIES["cuDNN"](*qkv, causal)},
        group="any attention",
        suits_defaults=False,
    )


def in_fp8(batch, heads, length, dim):
    shape = (batch, heads, length, dim)
    arranged = functools.lru_cache(maxsize=16)(attention_fp8.arrange_values)
    in_fp16 = functools.lru_cache(maxsize=48)(lambda x: x.half())
    tiles = (128, 256, 2, 256), (128, 128, 3, 256), (128, 192, 2, 256), (192, 128, 2, 384)
    return Workload(
        f"fp8 attention {length}x{dim}",
        attention_fp8.attention_fp8,
        shape,
        configs("block_M block_N stages threads", *tiles),
        operands=partial(randn, shape, shape, shape, dtype=FP8),
        bind=lambda kernel: lambda q, k, v: kernel(q, k, arranged(v)),
        amount=attentions.operations(*shape),
        reference=attentions.in_float32,
        libraries={"our float16": lambda *qkv: attention(*shape, False)(*map(in_fp16, qkv))},
        tolerance=0.1,
        group="fp8 attention",
    )


def paged_operands(q_shape, cache_shape):
    q, k, v = randn(q_shape, cache_shape, cache_shape)
    return q, k, v, *attention_paged.paged((k, v), 16)


def paged_prefill(batch, heads, length, dim, kv_heads):
    sizes = (batch, length, heads, kv_heads, dim)
    return Workload(
        "paged prefill",
        attention_paged.paged_prefill,
        sizes,
        attentions.TILES,
        operands=partial(paged_operands, (batch, length, heads, dim), (batch, length, kv_heads, dim)),
        bind=lambda kernel: lambda q, _k, _v, *cache: kernel(q, *cache),
        amount=attentions.operations(batch, heads, length, dim, causal=True),
        reference=lambda *all: attentions.in_float32(*(x.transpose(1, 2) for x in all[:3]), True).transpose(1, 2),
        libraries={CONTIGUOUS: lambda q, k, v, *_: attention_gqa(*sizes)(q, k, v)},
        group="paged",
    )


def paged_decode(batch, length, heads, kv_heads, dim):
    sizes, dense = (batch, length, heads, kv_heads, dim), attentions.decode(batch, length, heads, kv_heads, dim)
    lengths = functools.cache(lambda: torch.full((batch,), length, dtype=torch.int32, device="cuda"))
    return Workload(
        "paged decode",
        attention_paged.paged_decode,
        sizes,
        configs("splits block_N stages", (4, 64, 3), (8, 128, 2), (2, 128, 3), (8, 64, 2)),
        operands=partial(paged_operands, (batch, heads, dim), (batch, length, kv_heads, dim)),
        bind=lambda kernel: lambda q, _k, _v, *cache: kernel(q, *cache, lengths()),
        amount=dense.amount,
        unit=dense.unit,
        reference=lambda *all: dense.reference(*all[:3]),
        libraries={CONTIGUOUS: lambda q, k, v, *_: attention_decode(*sizes)(q, k, v)},
        group="paged",
    )


def workloads():
    yield from (linear_relu(*shape) for shape in LINEAR_SHAPES)
    yield from (int4_decode(m, 28672, 8192) for m in (1, 16))
    yield from (any_attention(*shape) for shape in ATTENTION_SHAPES)
    yield from (in_fp8(2, 16, 16384, 128), paged_prefill(*attentions.SHAPE, 8), paged_decode(32, 8192, 32, 8, 128))
