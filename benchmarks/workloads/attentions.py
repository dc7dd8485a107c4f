"""The kinds of attention. A row counts the operations of its matrix products, less those that a causal mask hides."""

from functools import partial

import attention_decode
import attention_mla
import attention_sparse
import attention_varlen
import in_triton
import linear_attention
import torch
from attention import attention
from attention_backward import attention_backward
from attention_gqa import attention_gqa
from attention_ping_pong import attention_ping_pong
from torch.nn.attention import SDPBackend, sdpa_kernel

from .workload import TERA, Workload, configs, memory_bound, offsets_of, randn

SHAPE = (4, 32, 4096, 128)  # Batch, heads, length and dimension.
TILES = configs(
    "block_M block_N stages threads",
    (128, 128, 2, 256),
    (128, 128, 1, 256),
    (64, 64, 2, 128),
    (128, 64, 3, 256),
    (128, 128, 3, 256),
    (64, 64, 1, 128),
)


def sdpa(backend, q, k, v, causal=False):
    with sdpa_kernel(backend):
        grouped = q.shape[1] != k.shape[1]
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def in_float32(q, k, v, causal=False):
    """Never holds all the scores, which would not fit in memory."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    backends = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa(backends, q.float(), k.float(), v.float(), causal)


LIBRARIES = {"cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION), "flash": partial(sdpa, SDPBackend.FLASH_ATTENTION)}


def rivals(adapt):
    """The reference and the libraries, each as `adapt(function, *operands)` calls it."""
    libraries = {name: partial(adapt, function) for name, function in LIBRARIES.items()}
    return {"reference": partial(adapt, in_float32), "libraries": libraries}


def operations(batch, heads, length, dim, causal=False):
    return 4 * batch * heads * length**2 * dim / (2 if causal else 1) / TERA


def forward(shape, causal):
    return Workload(
        "attention forward" + (", causal" if causal else ""),
        attention,
        (*shape, causal),
        TILES,
        operands=partial(randn, shape, shape, shape),
        amount=operations(*shape, causal),
        triton=in_triton.attention(causal),
        group="attention forward",
        **rivals(lambda function, *qkv: function(*qkv, causal)),
    )


def backward(shape, causal):
    aten = torch.ops.aten
    saved = {}

    def operands():
        q, k, v, d_out = randn(shape, shape, shape, shape)
        out, log_totals, *saved["state"] = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, causal)
        return q, k, v, out, d_out, log_totals.squeeze(-1)

    def cudnn(q, k, v, out, d_out, log_totals):
        *sequences, seed, offset, _ = saved["state"]
        return aten._scaled_dot_product_cudnn_attention_backward(
            d_out, q, k, v, out, log_totals[..., None], seed, offset, None, *sequences, 0.0, causal
        )

    def reference(q, k, v, _out, d_out, _log_totals):
        inputs = [x.float().requires_grad_() for x in (q, k, v)]
        return torch.autograd.grad(in_float32(*inputs, causal), inputs, d_out.float())

    tiles = (128, 64, 2, 256), (128, 32, 2, 256), (64, 64, 2, 128), (128, 64, 1, 256)
    return Workload(
        "attention backward" + (", causal" if causal else ""),
        attention_backward,
        (*shape, causal),
        configs("block_K block_Q stages threads", *tiles),
        operands=operands,
        reference=reference,
        amount=2.5 * operations(*shape, causal),
        libraries={"cuDNN": cudnn},
        group="attention backward",
    )


def ping_pong(shape):
    return Workload(
        "ping-pong attention",
        attention_ping_pong,
        shape,
        configs("stages", (2,), (3,)),
        operands=partial(randn, shape, shape, shape),
        amount=operations(*shape),
        **rivals(lambda function, *qkv: function(*qkv)),
    )


def grouped_query(batch, heads, length, dim, kv_heads):
    return Workload(
        "grouped-query attention",
        attention_gqa,
        (batch, length, heads, kv_heads, dim),
        TILES,
        operands=partial(randn, *[(batch, length, count, dim) for count in (heads, kv_heads, kv_heads)]),
        amount=operations(batch, heads, length, dim, causal=True),
        **rivals(lambda function, *qkv: function(*(x.transpose(1, 2) for x in qkv), True).transpose(1, 2)),
    )


def variable_length(lengths, heads, dim):
    longest, shape = max(lengths), (sum(lengths), heads, dim)

    def flash(q, k, v, offsets):
        return torch.ops.aten._flash_attention_forward(q, k, v, offsets, offsets, longest, longest, 0, False, False)[0]

    return Workload(
        "variable-length attention",
        attention_varlen.attention_varlen,
        (heads, dim),
        TILES,
        operands=lambda: (*randn(shape, shape, shape), offsets_of(lengths)),
        reference=lambda q, k, v, _: attention_varlen.reference(q, k, v, lengths),
        amount=sum(operations(1, heads, length, dim) for length in lengths),
        libraries={"flash": flash},
        bind=lambda kernel: lambda *operands: kernel(*operands, longest),
    )


def sparse(tokens, heads, dim, keys, chosen):
    def operands():
        qkv = randn((tokens, heads, dim), (keys, dim), (keys, dim))
        return *qkv, torch.randint(keys, (tokens, chosen), dtype=torch.int32)

    tiles = (64, 64, 2, 128), (128, 64, 2, 256), (128, 128, 2, 256), (64, 64, 1, 128)
    return Workload(
        "sparse attention",
        attention_sparse.attention_sparse,
        (heads, dim, chosen),
        configs("block_H block_N stages threads", *tiles),
        operands=operands,
        reference=attention_sparse.reference,
        amount=4 * tokens * heads * chosen * dim / TERA,
    )


def linear(shape):
    batch, heads, length, dim = shape
    chunk = 64  # Larger chunks do more operations for the same result; the count is that of the default.
    tiles = (64, 64, 2, 128), (64, 128, 2, 128), (64, 128, 3, 256), (64, 64, 3, 128)
    return Workload(
        "linear attention",
        linear_attention.linear_attention,
        shape,
        configs("chunk block_V stages threads", *tiles),
        operands=lambda: tuple(x / 4 for x in randn(shape, shape, shape)),
        reference=lambda *qkv: torch.stack([linear_attention.reference(*each) for each in zip(*qkv, strict=True)]),
        amount=4 * batch * heads * length * dim * (chunk + dim) / TERA,
    )


def mla_decode(batch, heads, length):
    def by_matmuls(q, q_rope, kv, k_rope):
        return ((q @ kv.mT + q_rope @ k_rope.mT) * 576**-0.5).softmax(-1) @ kv

    tiles = (64, 64, 2, 256), (64, 32, 4, 256), (64, 64, 1, 256), (64, 128, 1, 256)
    return Workload(
        "MLA decode",
        attention_mla.mla_decode,
        (batch, heads, length),
        configs("block_H block_N stages threads", *tiles),
        operands=partial(randn, *[(batch, rows, width) for rows in (heads, length) for width in (512, 64)]),
        reference=attention_mla.reference,
        amount=2 * batch * heads * length * (576 + 512) / TERA,
        libraries={"torch": by_matmuls},
        tolerance=2e-2,
        group="MLA",
    )


def decode(batch, length, heads, kv_heads, dim):
    def groups_as_rows(function, q, k, v):
        return function(q.unflatten(1, (kv_heads, -1)), k.transpose(1, 2), v.transpose(1, 2)).flatten(1, 2)

    cache = (batch, length, kv_heads, dim)
    tiles = (4, 64, 3, 128), (8, 128, 2, 128), (2, 128, 3, 128), (8, 64, 2, 128)
    return memory_bound(
        "split-KV decode",
        attention_decode.attention_decode,
        (batch, length, heads, kv_heads, dim),
        configs=configs("splits block_N stages threads", *tiles),
        operands=partial(randn, (batch, heads, dim), cache, cache),
        moved=4 * batch * length * kv_heads * dim,
        **rivals(groups_as_rows),
    )


def workloads():
    yield from (make(SHAPE, causal) for make in (forward, backward) for causal in (False, True))
    yield from (ping_pong(SHAPE), grouped_query(*SHAPE, kv_heads=8))
    yield variable_length([4096, 517, 2900, 1024, 3333, 150, 2048, 2316], 32, 128)
    yield from (sparse(1024, 128, 128, 32768, 2048), linear(SHAPE))
    yield from (mla_decode(128, 128, 4096), decode(32, 8192, 32, 8, 128))
