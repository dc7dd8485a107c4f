"""The kernels of large problems use the instructions that their speed depends on."""

import re

import pytest
import torch

import tileweave
from tileweave._base._target import Target, rank_default
from tileweave.ops import (
    _attention_kernels,
    _attention_tiles,
    _channels,
    _exchange,
    _grid_matmul,
    _product_kernels,
    _reduction,
    _tiles,
)
from tileweave.ops._activations import Epilogue
from tileweave.ops._signals import JOB, NODE
from tileweave.ops._summation import Summation
from tileweave.ops._tiles import Factor, Form, Scale, Tiling

HALF, FP8 = torch.float16, torch.float8_e4m3fn
GEMM = Form(Factor(HALF), Factor(HALF, True), HALF, _tiles.gemm_tiling(8192, 8192, HALF, 132))
SCALED = Form(
    Factor(FP8, False, Scale(1, True)),
    Factor(FP8, True, Scale(128, True)),
    HALF,
    _tiles.gemm_tiling(8192, 8192, FP8, 132),
)
ATTENTION, BACKWARD = Tiling(128, 128, 128, 2, 256), Tiling(128, 64, 128, 2, 256)


def built(factory, *arguments, arch="sm_90"):
    options = {"tl.enable_fast_math": factory.__module__ == _attention_kernels.__name__}
    return tileweave.compile(factory.__wrapped__(*arguments), target=f"cuda -arch={arch}", pass_configs=options)


@pytest.mark.parametrize(
    "kernel",
    [
        (_product_kernels.gather_matmul_kernel, NODE, GEMM, Epilogue("float16", "relu"), True),
        (_product_kernels.gather_matmul_kernel, NODE, SCALED, Epilogue(), False),
        (_product_kernels.scatter_matmul_kernel, NODE, GEMM, True),
        (_product_kernels.scatter_matmul_kernel, JOB, GEMM, False),
        (_product_kernels.matmul_kernel, GEMM, Epilogue(), True),
        (_product_kernels.contract_shards_kernel, GEMM._replace(a=Factor(HALF, True), b=Factor(HALF))),
        (_grid_matmul._round_kernel, NODE, GEMM, Epilogue(), False, False),
        (_attention_kernels.attention_kernel, "float16", 128, ATTENTION, True, True, False),
        (_attention_kernels.attention_kernel, "float16", 128, BACKWARD, True, True, True),
    ],
    ids=lambda kernel: kernel[0].__name__,
)
def test_products_have_a_producer_and_overlapping_wgmma_without_spills(kernel):
    compiled = built(*kernel)
    source, log = compiled.get_kernel_source(), compiled._compiler_log
    assert [word for word in ("wgmma.mma_async", "cp.async.bulk.tensor", "setmaxnreg") if word not in source] == []
    assert " 0 bytes spill stores" in log
    assert "serializ" not in log


@pytest.mark.parametrize(
    "kernel",
    [
        (_product_kernels.gather_matmul_kernel, NODE, GEMM, Epilogue(), False),
        (_exchange._strided_kernel, NODE, _exchange.Unit.dividing(16), _channels.BULK_COPY, 4),
        (_reduction._reduce_scatter_kernel, NODE, Summation(HALF), _channels.BULK_SUM),
    ],
    ids=lambda kernel: kernel[0].__name__,
)
def test_stores_to_other_ranks_are_not_split_into_words(kernel, tmp_path):
    built(*kernel).export_ptx(tmp_path / "kernel.ptx")
    widths = re.findall(r"\bst\.global\.(\S+)", (tmp_path / "kernel.ptx").read_text())
    assert "v4.u32" in widths
    assert "u32" not in widths


@pytest.mark.parametrize("dim", [128, 256])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_largest_tiles_fit_a_card_with_99_kib(monkeypatch, dtype, dim):
    monkeypatch.setattr(rank_default, "target", Target("sim", "sm_86"))
    kind = getattr(torch, dtype)
    forward, backward = (
        choose(8192, dim, kind) for choose in (_attention_tiles.attention_tiling, _attention_tiles.backward_tiling)
    )
    form = Form(Factor(kind), Factor(kind), kind, _tiles.gemm_tiling(8192, 8192, kind, 84))
    for kernel in (
        _attention_kernels.attention_kernel(dtype, dim, forward, True, True, False),
        _attention_kernels.attention_kernel(dtype, dim, backward, True, True, True),
        _attention_kernels.key_gradient_kernel(dtype, dim, backward, True, True),
        _product_kernels.gather_matmul_kernel(NODE, form, Epilogue(), False),
    ):
        assert kernel.target.arch == "sm_86"  # Compiling would have raised.
