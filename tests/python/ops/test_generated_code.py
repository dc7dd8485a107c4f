"""The kernels of large problems use the instructions that their speed depends on."""

import re

import pytest
import torch

import tileweave
from tileweave.ops import _attention, _channels, _exchange, _grid_matmul, _reduction, _tensor_parallel, _tiles
from tileweave.ops._signals import NODE

HALF = torch.float16
GEMM, ATTENTION = _tiles.gemm_tiling(8192, 8192, HALF, 132), _tiles.attention_tiling(8192, 128, HALF)


def for_hopper(factory, *arguments):
    options = {"tl.enable_fast_math": factory is _attention.attention_kernel}
    return tileweave.compile(factory.__wrapped__(*arguments), target="cuda -arch=sm_90", pass_configs=options)


@pytest.mark.parametrize(
    "kernel",
    [
        (_tensor_parallel._all_gather_matmul_kernel, HALF, GEMM),
        (_tensor_parallel._matmul_scatter_kernel, HALF, GEMM),
        (_grid_matmul._round_kernel, NODE, HALF, GEMM),
        (_attention.attention_kernel, "float16", 128, ATTENTION, True, True),
    ],
    ids=lambda kernel: kernel[0].__name__,
)
def test_products_have_a_producer_and_overlapping_wgmma_without_spills(kernel):
    compiled = for_hopper(*kernel)
    source, log = compiled.get_kernel_source(), compiled._compiler_log
    assert [word for word in ("wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg") if word not in source] == []
    assert " 0 bytes spill stores" in log
    assert "serializ" not in log


@pytest.mark.parametrize(
    "kernel",
    [
        (_tensor_parallel._all_gather_matmul_kernel, HALF, GEMM),
        (_exchange._strided_kernel, NODE, _exchange.Unit.dividing(16), _channels.BULK_COPY, 4),
        (_reduction._reduce_scatter_kernel, NODE, HALF, _channels.BULK_SUM),
    ],
    ids=lambda kernel: kernel[0].__name__,
)
def test_stores_to_other_ranks_are_not_split_into_words(kernel, tmp_path):
    for_hopper(*kernel).export_ptx(tmp_path / "kernel.ptx")
    widths = re.findall(r"\bst\.global\.(\S+)", (tmp_path / "kernel.ptx").read_text())
    assert "v4.u32" in widths
    assert "u32" not in widths
