"""The simulator runs what TileLang generates for Blackwell. Set TILELANG_PATH to the folder that holds its package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tileweave
from blackwell_programs import integers, scaled_case
from tileweave import _core
from tileweave._base import _simulation

PACKAGE = os.environ.get("TILELANG_PATH")
NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
CASES = {
    "32 rows": ("one_block", 32, 128, 64),
    "64 rows": ("one_block", 64, 128, 64),
    "pair": ("pair", 128, 128, 256),
    "scaled": ("scaled", 256, 64),
}

pytestmark = [
    pytest.mark.skipif(not (NVCC and PACKAGE), reason="needs nvcc and TILELANG_PATH"),
    # TileLang frees tensor memory without waiting for the loads of other warps.
    pytest.mark.filterwarnings("ignore:possible race"),
]


@pytest.fixture(scope="module")
def kernels():
    command = [sys.executable, Path(__file__).parents[1] / "tilelang_ptx.py", NVCC, json.dumps(CASES)]
    environment = os.environ | {"PYTHONPATH": PACKAGE}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def run(kernel, **tensors):
    def argument(name):
        if name not in kernel["maps"]:
            return name
        rank, tensor, *rest = kernel["maps"][name]
        rank, numbers = int(rank), [int(number) for number in rest]
        sizes, strides, box = (numbers[i * rank : (i + 1) * rank] for i in range(3))
        return tensor, f"uint{8 * strides[0]}", sizes, strides[1:], box, (0, 32, 64, 128)[numbers[4 * rank + 1]]

    arrays = {name: tensor.flatten().view(torch.uint8).numpy() for name, tensor in tensors.items()}
    blocks = kernel["blocks"], 1, 1
    for seed in range(3):
        with tileweave.simulation(seed=seed):
            _simulation.current()
            _core.RawKernel("main_kernel", "sm_100a", kernel["ptx"], b"", True).launch(
                arrays, list(map(argument, kernel["arguments"])), blocks, (128, 1, 1), blocks, kernel["shared_bytes"]
            )


@pytest.mark.parametrize("m", [32, 64])
def test_weight_stationary_products(kernels, m):
    a, b, c = integers(m, 64), integers(128, 64), torch.zeros(m, 128)
    assert "tcgen05.mma.ws" in kernels[f"{m} rows"]["ptx"]
    run(kernels[f"{m} rows"], A=a, B=b, C=c)
    assert torch.equal(c, a.float() @ b.float().T)


def test_a_pair_of_blocks(kernels):
    a, b, c = integers(256, 256), integers(256, 128), torch.zeros(256, 128)
    assert "tcgen05.mma.cta_group::2" in kernels["pair"]["ptx"]
    run(kernels["pair"], A=a, B=b, C=c)
    assert torch.equal(c, a.float() @ b.float())


def test_block_scales_that_come_from_shared_memory(kernels):
    (a, b, sa, sb), expected = scaled_case(256, 64)
    c = torch.zeros(128, 256)
    assert "32x128b.warpx4" in kernels["scaled"]["ptx"]
    run(kernels["scaled"], A=a, B=b, SA=sa, SB=sb, C=c)
    assert torch.equal(c, expected)
