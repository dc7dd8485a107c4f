"""Signed arithmetic on data wraps, as torch's does."""

import pytest
import torch

import tileweave
import tileweave.language as T

COUNT = 256
FORMULAS = {
    "remainder of a product": lambda x, most: x * 1000003 % 7,
    "quotient of a product": lambda x, most: x * 4096 // 4096,
    "high half of a product": lambda x, most: x * 65536 >> 16,
    "sign of a square": lambda x, most: x * x < 0,
    "sum against its term": lambda x, most: x + most > x,
    "mean": lambda x, most: (x + x) // 2,
    "negation": lambda x, most: (-x < 0) & (x < 0),
}


def data(dtype, device):
    limits = torch.iinfo(dtype)
    x = torch.randint(limits.min, limits.max, (COUNT,), dtype=dtype, generator=torch.Generator().manual_seed(0))
    x[:4] = torch.tensor([limits.min, limits.max, 0, 1])
    return x.to(device)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_arithmetic_on_loaded_values_wraps(target, device, dtype):
    x = data(getattr(torch, dtype), device)
    most = torch.iinfo(x.dtype).max

    @T.prim_func
    def calculate(x: T.Tensor((COUNT,), dtype), y: T.Tensor((len(FORMULAS), COUNT), "int64")):
        with T.Kernel(1, threads=64):
            for row, formula in enumerate(FORMULAS.values()):
                for i in T.Parallel(COUNT):
                    y[row, i] = formula(x[i], most)

    y = tileweave.compile(calculate, out_idx=[1], target=target)(x)
    for row, (name, formula) in enumerate(FORMULAS.items()):
        assert torch.equal(y[row], formula(x, most).long()), name


@pytest.mark.parametrize("count", [COUNT, T.dynamic("count")], ids=["static", "dynamic"])
def test_a_hash_of_positions_and_a_seed_wraps(target, device, count):
    @T.prim_func
    def choose(y: T.Tensor((count,), "int32"), seed: T.int32):
        with T.Kernel(T.ceildiv(count, 64), threads=64) as b:
            i = b * 64 + T.get_thread_binding()
            if i * 1103515245 % 10 < 5:
                y[i] = (seed + i) // 3

    y, i = torch.zeros(COUNT, dtype=torch.int32, device=device), torch.arange(COUNT, dtype=torch.int32, device=device)
    tileweave.compile(choose, target=target)(y, 2**31 - 100)
    assert torch.equal(y, torch.where(i * 1103515245 % 10 < 5, (2**31 - 100 + i) // 3, 0))


@pytest.mark.parametrize("assume_alignment", [True, False])
def test_a_hash_in_a_variable_wraps_before_it_indexes_a_table(target, device, assume_alignment):
    size = T.dynamic("size")

    @T.prim_func
    def look_up(x: T.Tensor((COUNT,), "int32"), table: T.Tensor((size,), "int32"), y: T.Tensor((COUNT,), "int32")):
        with T.Kernel(1, threads=COUNT):
            i, state = T.get_thread_binding(), T.alloc_var("int32", init=1)
            for _ in range(9):
                state = state * 31 + (x[i] & 255)
            y[i] = table[state % size]

    x = data(torch.int32, device)
    state = torch.ones_like(x)
    for _ in range(9):
        state = state * 31 + (x & 255)
    table = torch.arange(1002, dtype=torch.int32, device=device)[: 1001 + (not assume_alignment)][-1001:]
    assert torch.equal(tileweave.compile(look_up, out_idx=[2], target=target)(x, table), table[state % 1001])
