"""Every example and operator is right on both kinds of Blackwell, and no example's kernel spills."""

import importlib
import re
from pathlib import Path

import pytest
import torch

import tileweave

EXAMPLES = Path(__file__).parents[3] / "examples"
WITH_THEIR_OWN_TARGET = {"demo", "gemm_mxfp8", "gemm_nvfp4"}
SCRIPTS = sorted(
    str(path.relative_to(EXAMPLES).with_suffix(""))
    for path in EXAMPLES.rglob("*.py")
    if "def main(" in path.read_text() and path.stem not in WITH_THEIR_OWN_TARGET
)

pytestmark = pytest.mark.filterwarnings("error:possible race")


@pytest.fixture
def compiled(monkeypatch):
    """The kernels that are compiled during the test."""
    kernels, initialize = [], tileweave.JITKernel.__init__

    def record(kernel, *args, **options):
        initialize(kernel, *args, **options)
        kernels.append(kernel)

    monkeypatch.setattr(tileweave.JITKernel, "__init__", record)
    return kernels


def spilled_bytes(kernel, arch):
    log = tileweave.compile(
        kernel.prim_func, target=f"cuda -arch={arch}", pass_configs=kernel.pass_configs
    )._compiler_log
    return max(map(int, re.findall(r"(\d+) bytes spill stores", log)))


@pytest.mark.parametrize("arch", ["sm_100", "sm_120"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_an_example_is_right_and_does_not_spill(script, arch, target_for, device, compiled, monkeypatch, capsys):
    monkeypatch.setenv("TILEWEAVE_DEFAULT_TARGET", target_for(arch))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    monkeypatch.syspath_prepend((EXAMPLES / script).parent)
    torch.manual_seed(0)
    importlib.import_module(Path(script).name).main()
    assert "match" in capsys.readouterr().out

    kernels = {kernel.get_kernel_source(): kernel for kernel in list(compiled)}.values()
    assert {kernel.target.arch for kernel in kernels} == {target_for(arch).partition("=")[2]}
    if not script.startswith("ops/"):  # Those have no kernels of their own.
        assert [(kernel, spilled) for kernel in kernels if (spilled := spilled_bytes(kernel, arch))] == []
