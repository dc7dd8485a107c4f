"""Times one decode step of a model shaped like Llama 3 8B, with random weights, against torch.compile.

    python benchmarks/decode_step.py [--batches 1 32] [--context 1024] [--layers 32] [--without-torch]

Both run in a CUDA graph. torch has the same fused matrices, and a contiguous cache.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import timing
import torch
from torch.nn import functional
from workloads.workload import LARGEST_COPY

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import attention_paged
from decode_step import PAGE, Model, Sizes, random_weights


def torch_layer(s, x, qkv, out, gate_and_up, down, keys, values, cos, sin):
    """The new token is the last of the cache."""

    def normed(x):
        return functional.rms_norm(x, (s.hidden,), eps=s.epsilon)

    def turned(x):
        first, second = x.float().unflatten(2, (-1, 2)).unbind(3)
        return torch.stack([first * cos - second * sin, second * cos + first * sin], 3).flatten(2).to(x.dtype)

    q, k, v = (normed(x) @ qkv.T).unflatten(1, (-1, s.dim)).split([s.heads, s.kv_heads, s.kv_heads], 1)
    keys[:, :, -1], values[:, :, -1] = turned(k), v
    attended = functional.scaled_dot_product_attention(turned(q).unflatten(1, (s.kv_heads, -1)), keys, values)
    x = x + attended.flatten(1) @ out.T
    gate, up = (normed(x) @ gate_and_up.T).unflatten(1, (-1, 2)).unbind(2)
    return x + (functional.silu(gate) * up) @ down.T


def in_torch(model, table):
    s, angles = model.sizes, [each[-1] for each in model.angles]
    layer = torch.compile(partial(torch_layer, s), dynamic=False, fullgraph=True)
    caches = [
        [attention_paged.contiguous(cache, table).transpose(1, 2).contiguous() for cache in each[4]]
        for each in model.layers
    ]

    def step(tokens):
        x = model.embeddings[tokens]
        for weights, cache in zip(model.layers, caches, strict=True):
            x = layer(x, *weights[:4], *cache, *angles)
        return functional.rms_norm(x, (s.hidden,), eps=s.epsilon) @ model.head.T

    return step


def measure(model, batch, with_torch):
    context = model.longest
    with torch.device("cuda"):
        table = torch.randperm(batch * context // PAGE).view(batch, -1).int()
        lengths, tokens = torch.full((batch,), context, dtype=torch.int32), torch.randint(1000, (batch,))
        spare = torch.randint(255, (LARGEST_COPY,), dtype=torch.uint8)
    steps = {"tileweave": lambda tokens: model.step(tokens, table, lengths), "copy": lambda _: spare.clone()}
    if with_torch:
        steps["torch.compile"] = in_torch(model, table)
        ours, theirs = steps["tileweave"](tokens), steps["torch.compile"](tokens).float()
        if not (error := (ours - theirs).norm() / theirs.norm()) < 0.1:
            raise ArithmeticError(f"the two disagree: the relative error is {error:.1e}")
    seconds = timing.race(steps, [(tokens,)], 11)

    s = model.sizes
    weights = sum(matrix.nbytes for layer in model.layers for matrix in layer[:4]) + model.head.nbytes
    read = weights + s.layers * batch * context * 2 * s.kv_heads * s.dim * model.head.itemsize
    share = read / seconds["tileweave"] / (2 * LARGEST_COPY / seconds["copy"])
    line = f"batch {batch}: {seconds['tileweave'] * 1e3:.2f} ms, {share:.2f} of a copy's bandwidth"
    if with_torch:
        line += f", {seconds['torch.compile'] / seconds['tileweave']:.2f} times as fast as torch.compile"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--context", type=int, default=1024, help="the tokens of each sequence, a multiple of 16")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--without-torch", action="store_true")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")

    print(torch.cuda.get_device_name())
    sizes = Sizes(4096, 32, 8, 128, inner=14336, vocabulary=128256, layers=options.layers, theta=5e5)
    model = Model(sizes, random_weights(sizes, "cuda"), options.context, max(options.batches) * options.context // PAGE)
    for cache in (cache for layer in model.layers for cache in layer[4]):
        cache.normal_()
    for batch in options.batches:
        measure(model, batch, not options.without_torch)


if __name__ == "__main__":
    main()
