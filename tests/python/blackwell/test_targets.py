"""Plain source on Blackwell's targets."""

import dataclasses

import pytest
import torch

import tileweave
from gemm_cases import Gemm
from tileweave._base._target import resolve_target

CASE = Gemm(size=(256, 256, 256), tile=(128, 128, 64), threads=256, stages=4)


@pytest.mark.parametrize("arch", ["sm_100", "sm_100a", "sm_100f", "sm_103", "sm_110", "sm_120", "sm_120f", "sm_121"])
def test_a_gemm_assembles_with_a_producer(arch):
    kernel = tileweave.compile(CASE.function(), -1, target=f"cuda -arch={arch}")
    assert f"'{arch if arch[-1] in 'af' else arch + 'a'}'" in kernel._compiler_log
    assert " 0 bytes spill stores" in kernel._compiler_log
    source = kernel.get_kernel_source()
    assert "cp.async.bulk.tensor" in source
    if arch.startswith("sm_12"):  # There, ptxas would turn a load to `shared::cluster` into a call to the driver.
        assert "shared::cta.global.mbarrier" in source and "shared::cluster" not in source
    else:
        assert "tcgen05.mma" in source


@pytest.mark.parametrize("arch", ["sm_100", "sm_120"])
def test_a_gemm_is_right(arch):
    dataclasses.replace(CASE, size=(200, 264, 328)).check(f"sim -arch={arch}", torch.device("cpu"))


def test_a_simulated_cuda_target_is_the_default_architecture(monkeypatch):
    monkeypatch.setenv("TILEWEAVE_SIMULATE", "1")
    monkeypatch.setenv("TILEWEAVE_DEFAULT_TARGET", "sim -arch=sm_100")
    assert str(resolve_target("cuda")) == "sim -arch=sm_100"
    assert str(resolve_target("cuda -arch=sm_80")) == "sim -arch=sm_80"
