"""Infinities and extreme values give what they give in torch."""

import pytest
import torch

from operator_cases import FLOATS
from tileweave import ops


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("operator", [ops.all_gather_matmul, ops.matmul_reduce_scatter, ops.summa_matmul])
def test_a_product_keeps_infinities(run, operator, dtype):
    a, b = (torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype) for shape in ((8, 40), (40, 8)))
    a[0, 0], a[1, 35], a[2, 3], b[5, 5], b[0, 1], b[0, 2] = torch.inf, -torch.inf, torch.nan, torch.inf, 0, 1

    def main(world):
        return operator(world, a.to(world.device), (b.T if operator is ops.summa_matmul else b).to(world.device)).cpu()

    torch.testing.assert_close(run(main, 1)[0], (a.double() @ b.double()).to(dtype), equal_nan=True)


@pytest.mark.parametrize("extreme", [-torch.inf, -1e35, -3e8, 3e7, 5e8, 6e8, 1e12])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_attention_takes_extreme_scores(run, dtype, extreme):
    q, k, v = torch.ones(4, 1, 32), torch.zeros(8, 1, 32), torch.arange(8.0).view(8, 1, 1).repeat(1, 1, 32)
    k[: 4 if extreme == -torch.inf else 8, 0, 0] = extreme
    expected = (k[:, 0, 0].softmax(0) @ v[:, 0]).expand(4, 1, 32)

    def main(world):
        inputs = (x.to(world.device, dtype) for x in (q, k, v))
        return ops.sequence_parallel_attention(world, *inputs, [0, 4], [0, 8]).float().cpu()

    torch.testing.assert_close(run(main, 1)[0], expected)


@pytest.mark.parametrize("base", [1e3, 1e6, 1e7])
def test_attention_weighs_large_scores_of_different_tiles_rightly(run, base):
    q, k = torch.ones(4, 1, 32), torch.zeros(96, 1, 32)
    k[:, 0, 0], k[:, 0, 1] = 2 ** torch.tensor(base).log2().ceil(), torch.arange(96) // 8 * 2
    v = torch.arange(96.0).view(96, 1, 1).repeat(1, 1, 32)
    expected = ((k[:, 0, 1].double() / 32**0.5).softmax(0) @ v[:, 0].double()).float().expand(4, 1, 32)

    def main(world):
        return ops.sequence_parallel_attention(world, *(x.to(world.device) for x in (q, k, v)), [0, 4], [0, 96]).cpu()

    torch.testing.assert_close(run(main, 1)[0], expected)
