"""Programs whose rows or columns are often independent, and often only nearly so, with their blocks split.

The general generator seldom writes one that can be split. SEEDS=5000 runs more of these.
"""

import os
import random
import runpy

import pytest
import torch

import tileweave
from evaluator import evaluate
from kernel_runner import assert_equal, run

# Each block has 40 rows of each tensor to itself.
START = """\
import tileweave.language as T

Rows = T.Tensor((80, 40), "float32")

@T.prim_func
def main(X: Rows, Y: Rows, Z: Rows, V: T.Tensor((80,), "float32"), Short: T.Tensor((2, 9, 40), "float32"), n: T.int32):
    with T.Kernel(2, threads={threads}) as bx:
        top = bx * 40
        f, g = T.alloc_fragment((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
        s, t = T.alloc_shared((32, 32), "float32"), T.alloc_shared((32, 32), "float32")
        a, b = T.alloc_shared((32, 16), "float16"), T.alloc_shared((16, 32), "float16")
        line, gate = T.alloc_fragment((32,), "float32"), T.alloc_shared((32,), "float32")
        T.copy(X[top, 0], s); T.copy(X[top + 3, 1], f); T.copy(X[top, 8], a); T.copy(X[top + 9, 0], b)
        T.copy(V[top], gate); T.fill(g, 1); T.fill(t, 2); T.fill(line, 3)
"""
EACH = "for i, j in T.Parallel(32, 32): "
INDEPENDENT = [
    EACH + "{tile}[i, j] = {tile}[i, j] + {tile}[i, j] - i + j",
    EACH + "{tile}[i, j] = T.max({tile}[i, j], X[top + j, i]) + gate[i] - gate[j]",
    EACH + "{tile}[i, j] += line[i]",
    EACH + "{tensor}[top + i, j] += {tile}[i, j]",
    EACH + "T.atomic_add({tensor}[top + i, j], {tile}[i, j])",
    "T.copy({tile}, {tensor}[top, 0])",
    "T.copy({tensor}[top, 0], {tile})",
    "T.copy(f, t)",
    "T.copy(s, g)",
    "T.copy({tile}, Short[bx, 0, 0])",
    "T.copy(t[:n, :], {tensor}[top : top + n, :32])",
    "T.gemm(a, b, {fragment})",
    "T.reduce_max({fragment}, line, dim=1)",
    "T.sync_threads()",
]
ENTANGLED = [
    EACH + "f[i, j] = {shared}[j, i]",
    EACH + "g[i, j] = {shared}[{index}, j]",
    EACH + "{tensor}[top + {index}, j] = {tile}[i, j]",
    EACH + "{tile}[i, j] += line[j]",
    "T.copy({tile}, {tensor}[top + {shift}, {shift}])",
    "T.copy({tensor}[top + {shift}, 0], {tile})",
    "T.copy({tile}[:{count}, :], {tensor}[top : top + {count}, :32])",
    "T.copy(f[:{count}, :], t[:{count}, :])",
    "T.fill({tile}[{shift} : {count} + 8, :], 5)",
    "T.transpose(s, t)",
    "T.reduce_sum({fragment}, line, dim=0)",
    "T.copy(line, V[top])",
    "T.copy(gate, line)",
    "for i in T.serial(32): T.copy({shared}[i, :], {tensor}[top + {row}, :32])",
    "for i in T.serial(31): T.copy({shared}[i, :], {shared}[i + 1, :])",
    "for j in T.Parallel(32): {tensor}[top + 39, j] = {shared}[{shift}, j]",
]
CHOICES = {
    "tile": "fgst",
    "fragment": "fg",
    "shared": "st",
    "tensor": "YZ",
    "index": ["31 - i", "i ^ 1", "(i + 16) % 32"],
    "row": ["i", "i // 2", "k"],
    "shift": ["0", "1", "k"],
}


class Picks(dict):
    """A new choice for each mention, except of the count."""

    def __init__(self, chance):
        super().__init__(count=chance.choice([8, 16, 20]))
        self.chance = chance

    def __missing__(self, name):
        return self.chance.choice(CHOICES[name])


def source(seed):
    chance = random.Random(seed)

    def statement():
        return chance.choice(ENTANGLED if chance.random() < 0.25 else INDEPENDENT).format_map(Picks(chance))

    lines = [f"for k in T.serial({chance.choice([1, 3])}):"]
    lines += [f"    {statement()}" for _ in range(chance.randint(1, 4))]
    lines += ["k = 0", statement(), chance.choice(["T.copy(f, Short[bx, 0, 0])", "T.copy(g, Y[top, 0])", "pass"])]
    return START.format(threads=chance.choice([32, 128, 256])) + "".join(f"        {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "60"))))
def test_split_blocks_agree_with_the_evaluator(tmp_path, seed):
    path = tmp_path / "program.py"
    path.write_text(source(seed))
    function = runpy.run_path(str(path))["main"]
    generator = torch.Generator().manual_seed(seed)
    shapes = [(80, 40)] * 3 + [(80,), (2, 9, 40)]
    expected = [torch.randint(-3, 4, shape, generator=generator).float() for shape in shapes]
    actual, length = [tensor.clone() for tensor in expected], seed % 33
    evaluate(function, *expected, length)
    with tileweave.simulation(seed=seed):
        run(function, *actual, length, pass_configs={"tw.blocks_per_tile": 4})
    for got, wanted in zip(actual, expected, strict=True):
        assert_equal(got, wanted)
