"""The matrix products."""

import functools
from functools import partial

import gemm_fp8
import gemm_int4
import gemm_sparse
import in_triton
import torch
from convolution import convolution
from gemm import matmul
from gemm_grouped import matmul_grouped
from gemm_multicast import matmul_multicast
from gemm_split_k import matmul_split_k
from gemm_split_k_cluster import matmul_split_k_cluster
from gemm_unscaled import matmul_unscaled_fp8

import tileweave.language as T

from .workload import TERA, Workload, configs, offsets_of, randn

FP8 = torch.float8_e4m3fn
SHAPES = [(2048,) * 3, (4096,) * 3, (8192,) * 3, (8192, 1024, 8192), (4096, 14336, 4096), (4000,) * 3]
TILES = "block_M block_N block_K stages threads"
GEMM_TILES = configs(
    TILES,
    (128, 256, 64, 4, 256),
    (128, 128, 64, 3, 128),
    (128, 256, 64, 3, 256),
    (256, 128, 64, 4, 256),
    (128, 128, 32, 3, 128),
    (128, 128, 64, 4, 256),
)


def product(title, example, m, n, k, configs, dtype="float16", **fields):
    """A row that computes A @ B, unless `fields` say otherwise."""
    usual = {
        "name": f"{title} {m}x{n}x{k}",
        "arguments": (m, n, k),
        "operands": partial(randn, (m, k), (k, n), dtype=getattr(torch, dtype)),
        "reference": lambda a, b: a.float() @ b.float(),
        "libraries": {"cuBLAS": torch.matmul},
    }
    return Workload(example=example, configs=configs, amount=2 * m * n * k / TERA, **usual | fields)


def gemm(m, n, k, dtype):
    fields = {"keywords": {"dtype": dtype}, "triton": in_triton.GEMM, "tolerance": 1e-2, "group": "gemm"}
    return product(f"GEMM {dtype}", matmul, m, n, k, GEMM_TILES, dtype, **fields)


def dynamic(n):
    return product("dynamic GEMM float16", matmul, n, n, n, GEMM_TILES, arguments=tuple(T.dynamic("m, n, k")))


@functools.cache
def _one():
    return torch.ones((), device="cuda")


def scaled_mm(a, b, *_, fast):
    return torch._scaled_mm(a, b.T, _one(), _one(), out_dtype=torch.bfloat16, use_fast_accum=fast)


def unscaled_fp8(n):
    tiles = (128, 256, 128, 4, 256), (128, 128, 128, 3, 128), (256, 128, 128, 4, 256), (128, 128, 64, 3, 128)
    return product(
        "GEMM fp8",
        matmul_unscaled_fp8,
        *(n, n, n),
        configs(TILES, *tiles),
        arguments=(n,),
        operands=partial(randn, (n, n), (n, n), dtype=FP8),
        reference=lambda a, b: a.float() @ b.float().T,
        libraries={"_scaled_mm": partial(scaled_mm, fast=True)},
        triton=in_triton.GEMM_FP8,
        tolerance=2e-2,
        group="fp8",
    )


def block_scaled_fp8(n):
    groups = n // gemm_fp8.GROUP
    by_columns = functools.cache(lambda scales: scales.T.contiguous().T)  # The library's layout, made off the clock.

    def library(a, b, a_scales, b_scales):
        return torch._scaled_mm(a, b.T, by_columns(a_scales), b_scales.T, out_dtype=torch.bfloat16)

    tiles = (128, 256, 4, 256), (128, 128, 4, 256), (128, 256, 3, 256), (64, 128, 4, 128)
    return product(
        "block-scaled GEMM fp8",
        gemm_fp8.matmul_fp8,
        *(n, n, n),
        configs("block_M block_N stages threads", *tiles),
        operands=lambda: (*randn((n, n), (n, n), dtype=FP8), torch.rand(n, groups), torch.rand(groups, groups)),
        reference=gemm_fp8.reference,
        libraries={"_scaled_mm": library},
        group="block-scaled",
        triton=in_triton.GEMM_BLOCK_SCALED,
        tolerance=1e-2,
    )


def int4_operands(m, n, k):
    words = torch.randint(256, (n, k // 2), dtype=torch.uint8).view(torch.int32)
    return *randn((m, k)), words, torch.rand(n, k // 128).half()


def int4(m, n, k):
    unpacked = functools.lru_cache(maxsize=16)(gemm_int4.dequantize)
    tiles = (256, 128, 3, 256), (128, 128, 2, 128), (128, 128, 4, 256), (128, 64, 2, 128)
    return product(
        "int4 GEMM",
        gemm_int4.matmul_int4,
        *(m, n, k),
        configs("block_M block_N stages threads", *tiles),
        operands=partial(int4_operands, m, n, k),
        reference=lambda a, w, scales: a.float() @ gemm_int4.dequantize(w, scales).float().T,
        libraries={"cuBLAS on float16 weights": lambda a, w, scales: a @ unpacked(w, scales).T},
        group="int4",
    )


def sparse(n):
    def operands():
        a, b = randn((n, n), (n, n))
        return *gemm_sparse.prune(a), b

    expanded = functools.lru_cache(maxsize=16)(gemm_sparse.expand)
    tiles = (256, 128, 128, 3, 256), (256, 192, 128, 2, 256), (128, 256, 128, 2, 256), (128, 128, 128, 4, 256)
    return product(
        "sparse GEMM",
        gemm_sparse.matmul_sparse,
        *(n, n, n),
        configs(TILES, *tiles),
        operands=operands,
        reference=lambda a, metadata, b: gemm_sparse.expand(a, metadata).float() @ b.float(),
        libraries={"cuBLAS on the dense matrix": lambda a, metadata, b: expanded(a, metadata) @ b},
    )


def grouped(sizes, n, k):
    def reference(a, b, _offsets):
        return torch.cat([rows.float() @ weights.float() for rows, weights in zip(a.split(sizes), b, strict=True)])

    m = sum(sizes)
    return product(
        "grouped GEMM",
        matmul_grouped,
        *(m, n, k),
        [*GEMM_TILES[:3], *configs(TILES, (192, 192, 64, 4, 384))],
        arguments=(len(sizes), n, k),
        keywords={"dtype": "bfloat16"},
        operands=lambda: (*randn((m, k), (len(sizes), k, n), dtype=torch.bfloat16), offsets_of(sizes)),
        reference=reference,
        libraries={"_grouped_mm": lambda a, b, offsets: torch._grouped_mm(a, b, offsets[1:])},
        group="grouped",
        tolerance=1e-2,
    )


TO_FLOAT32 = {"cuBLAS": partial(torch.mm, out_dtype=torch.float32)}


def split_k(m, n, k):
    def with_zeroing(kernel):
        def run(a, b):
            c = torch.zeros(m, n, device=a.device)
            kernel(a, b, c)
            return c

        return run

    tiles = (8, 128, 128, 64, 4, 256), (8, 128, 128, 64, 4, 128), (4, 128, 64, 128, 4, 128), (16, 128, 128, 32, 3, 128)
    tiles = configs(f"splits {TILES}", *tiles)
    return product("split-K GEMM", matmul_split_k, m, n, k, tiles, libraries=TO_FLOAT32, bind=with_zeroing)


def split_k_cluster(m, n, k):
    tiles = configs("splits block_N block_K stages", (4, 64, 128, 3), (4, 64, 64, 6), (8, 128, 64, 3))
    return product("cluster split-K GEMM", matmul_split_k_cluster, m, n, k, tiles, libraries=TO_FLOAT32)


def multicast(n):
    settings = configs("stages pieces panel", (4, 2, 8), (3, 1, 8), (4, 2, 4), (4, 4, 8))
    return product("multicast GEMM", matmul_multicast, n, n, n, settings)


def conv2d(batch, size, channels, filters):
    channels_last = functools.lru_cache(maxsize=16)(lambda w: w.permute(3, 0, 1, 2).contiguous().permute(0, 3, 1, 2))

    def library(images, weights):
        return torch.conv2d(images.permute(0, 3, 1, 2), channels_last(weights), padding=1).permute(0, 2, 3, 1)

    tiles = (128, 128, 64, 4, 256), (256, 128, 64, 4, 256), (64, 128, 32, 3, 256), (128, 128, 64, 3, 128)
    return Workload(
        f"convolution 3x3 {batch}x{size}x{size}x{channels}",
        convolution,
        (batch, size, channels, filters, 3, 1, 1),
        configs(TILES, *tiles),
        operands=partial(randn, (batch, size, size, channels), (3, 3, channels, filters)),
        reference=lambda images, weights: library(images.float(), weights.float()),
        amount=2 * batch * size**2 * 9 * channels * filters / TERA,
        libraries={"cuDNN": library},
    )


def workloads():
    yield from (gemm(*shape, dtype) for dtype in ("float16", "bfloat16") for shape in SHAPES)
    yield from (dynamic(4096), unscaled_fp8(4096), unscaled_fp8(8192), block_scaled_fp8(4096), int4(4096, 4096, 4096))
    yield sparse(8192)
    yield grouped([1500, 300, 2048, 700, 1111, 937, 96, 1500], 4096, 4096)
    yield from (split_k(512, 512, 16384), split_k_cluster(64, 2048, 16384), multicast(8192), conv2d(128, 56, 128, 128))
