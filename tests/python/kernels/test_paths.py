"""Which instructions a plain kernel gets. Results cannot show that."""

import dataclasses
import sys
from pathlib import Path

import pytest
import torch

import tileweave
from gemm_cases import PATHS, Gemm, compile_on, uses

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))
import attention

HALF_GEMM = Gemm(size=(128, 128, 256), tile=(128, 64, 64), stages=3, c="float16")
MARKS = {
    "wgmma": "wgmma.mma_async",
    "mma": "mma.sync",
    "tma_load": "cp.async.bulk.tensor.2d.shared",
    "tma_store": "cp.async.bulk.tensor.2d.global",
    "cp_async": "cp.async.cg",
    "stmatrix": "stmatrix",
    "producer": "mbarrier.try_wait",
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("tuned", {"wgmma", "tma_load", "producer", "stmatrix", "tma_store"}),
        ("unspecialized", {"wgmma", "cp_async", "stmatrix", "tma_store"}),
        ("no_wgmma", {"mma", "tma_load", "producer", "stmatrix", "tma_store"}),
        ("no_tma", {"wgmma", "cp_async"}),
        ("ampere", {"mma", "cp_async"}),
    ],
)
def test_plain_gemm_gets_the_best_instructions_allowed(target, device, path, expected):
    kernel = HALF_GEMM.check(target, device, path)
    assert {name for name, prefix in MARKS.items() if uses(kernel, prefix)} == expected


@pytest.mark.parametrize("path", PATHS)
def test_attention_is_right_on_every_path(target, device, path):
    function = attention.attention.get_tir(1, 1, 200, 64, True, block_M=64, block_N=32, threads=128)
    q, k, v = torch.randn(3, 1, 1, 200, 64, dtype=torch.float16, device=device)
    result = compile_on(path, target, function)(q, k, v)
    torch.testing.assert_close(result.float(), attention.reference(q, k, v, True), rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize("arch", ["sm_86", "sm_89", "sm_100", "sm_120"])
@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_other_architectures_assemble_with_tensor_cores(arch, dtype):
    case = dataclasses.replace(HALF_GEMM, a=dtype, transpose_b=True)
    kernel = tileweave.compile(case.function(), -1, target=f"cuda -arch={arch}")
    assert arch in kernel._compiler_log
    assert uses(kernel, "mma.sync") and uses(kernel, "cp.async.cg")


def test_stages_give_way_when_shared_memory_is_short(target, device):
    Gemm(size=(128, 128, 512), tile=(128, 128, 128), threads=256, stages=8).check(target, device)
