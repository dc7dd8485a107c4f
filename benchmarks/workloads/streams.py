"""The kernels whose pace memory sets. Each reads at least 256 MiB."""

from functools import partial

import cross_entropy
import fp8_cast
import in_triton
import rope
import sampling
import torch
from add import add
from gemv import gemv
from layer_norm import layer_norm
from rms_norm import rms_norm
from softmax import softmax
from softmax_cluster import softmax_cluster
from top_k import top_k
from torch.nn import functional

from .workload import configs, memory_bound, randn

WHOLE_ROWS = configs("block_M threads", (1, 128), (1, 256), (2, 256), (4, 128), (1, 512), (4, 256))


def by_torch(function):
    """`function` as the reference, in float32, and as a rival."""
    return {"reference": lambda *operands: function(*(x.float() for x in operands)), "libraries": {"torch": function}}


def elementwise(n):
    return memory_bound(
        "add",
        add,
        (),
        configs=configs("block threads", (2048, 256), (1024, 128), (1024, 256), (512, 128), (4096, 256), (256, 256)),
        operands=partial(randn, (n,), (n,)),
        moved=6 * n,
        triton=in_triton.ADD,
        group="memory",
        **by_torch(torch.add),
    )


def row_softmax(m, n):
    return memory_bound(
        "softmax",
        softmax,
        (m, n),
        configs=WHOLE_ROWS,
        operands=partial(randn, (m, n)),
        moved=4 * m * n,
        triton=in_triton.SOFTMAX,
        group="memory",
        **by_torch(partial(torch.softmax, dim=1)),
    )


def rms(m, n):
    return memory_bound(
        "RMS norm",
        rms_norm,
        (m, n),
        configs=WHOLE_ROWS,
        operands=partial(randn, (m, n), (n,)),
        moved=4 * m * n,
        triton=in_triton.RMS_NORM,
        group="memory",
        **by_torch(lambda x, w: functional.rms_norm(x, (n,), w, 1e-6)),
    )


def layer(m, n):
    return memory_bound(
        "layer norm",
        layer_norm,
        (n,),
        configs=WHOLE_ROWS,
        operands=partial(randn, (m, n), (n,), (n,)),
        moved=4 * m * n,
        triton=in_triton.LAYER_NORM,
        **by_torch(lambda x, w, b: functional.layer_norm(x, (n,), w, b)),
    )


def cast(m, n):
    """Ties may round either way, so the result is scaled back, and must be within half a step of fp8 of the input."""
    tiles = (4, 1024, 128), (8, 128, 128), (32, 128, 256), (2, 2048, 256)
    return memory_bound(
        "fp8 cast",
        fp8_cast.fp8_cast,
        (m, n),
        configs=configs("block_M block_N threads", *tiles),
        operands=partial(randn, (m, n), dtype=torch.bfloat16),
        reference=lambda x: x,
        result=lambda outputs: outputs[0].float() * outputs[1].repeat_interleave(128, dim=1),
        tolerance=17 / fp8_cast.FP8_MAX,
        moved=3 * m * n + m * n // 32,
        triton=in_triton.FP8_CAST,
        group="memory",
    )


def matvec(m, k):
    return memory_bound(
        "GEMV",
        gemv,
        (m, k),
        configs=configs("block_M block_K threads", (4, 1024, 128), (2, 2048, 256), (8, 256, 128), (1, 1024, 128)),
        operands=partial(randn, (m, k), (k,)),
        moved=2 * m * k,
        triton=in_triton.GEMV,
        group="memory",
        **by_torch(torch.mv),
    )


def long_softmax(m, n):
    return memory_bound(
        "cluster softmax",
        softmax_cluster,
        (m, n),
        configs=configs("blocks threads blocks_per_sm", (8, 256, 2), (8, 512, 2), (16, 128, 4), (16, 256, 3)),
        operands=partial(randn, (m, n), dtype=torch.float32),
        moved=8 * m * n,
        **by_torch(partial(torch.softmax, dim=1)),
    )


def largest(m, n, k):
    return memory_bound(
        "top-k",
        top_k,
        (m, n, k),
        configs=configs("block_M threads", (8, 128), (16, 128), (32, 256), (4, 128)),
        operands=lambda: (torch.rand(m, n).argsort(dim=1).float(),),  # No ties, so there is one right answer.
        moved=4 * m * (n + 2 * k),
        tolerance=0,
        group="top-k",
        **by_torch(partial(torch.topk, k=k)),
    )


def rotation(tokens, heads, dim):
    def operands():
        return *randn((tokens, heads, dim)), torch.randperm(tokens).int(), *rope.tables(tokens, dim, 1e4, None)

    return memory_bound(
        "RoPE",
        rope.rope,
        (heads, dim),
        configs=configs("threads", (128,), (256,), (64,)),
        operands=operands,
        reference=rope.reference,
        moved=4 * tokens * dim * (heads + 1),
    )


def loss(rows, classes):
    return memory_bound(
        "cross-entropy",
        cross_entropy.forward,
        (classes,),
        configs=configs("block threads", (2048, 512), (4096, 256), (2048, 256), (2048, 128)),
        operands=lambda: (*randn((rows, classes), dtype=torch.bfloat16), torch.randint(classes, (rows,))),
        bind=lambda kernel: lambda *operands: kernel(*operands)[0],
        reference=lambda logits, labels: functional.cross_entropy(logits.float(), labels, reduction="none"),
        moved=2 * rows * classes,
    )


def draw(batch, vocabulary, k):
    def operands():
        # No ties, and no draw so near the end of a token's share that rounding decides it.
        return torch.rand(batch, vocabulary).argsort(dim=1).float(), torch.randint(10, (batch,)) / 10

    reference = partial(sampling.reference, temperature=8.0, top_p=0.9, k=k)
    return memory_bound(
        "sampling",
        sampling.sample,
        (vocabulary, k),
        configs=configs("chunk threads", (4096, 256), (4096, 128), (8192, 256)),
        operands=operands,
        bind=lambda kernel: lambda *operands: kernel(*operands, 8.0, 0.9),
        reference=reference,
        libraries={"torch": reference},
        moved=4 * batch * vocabulary,
        tolerance=0,
    )


def workloads():
    m, n = 32768, 4096
    yield elementwise(m * n)
    yield from (make(m, n) for make in (row_softmax, rms, layer, cast, matvec))
    yield from (long_softmax(1024, 131072), largest(262144, 256, 8))
    yield from (rotation(m, 32, 128), loss(2048, 128256), draw(1024, 128256, 20))
