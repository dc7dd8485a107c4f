"""Drops each barrier, fence and wait from generated kernels in turn.

That the simulator reports a drop shows both that it would catch the compiler forgetting that one, and that the compiler
does not emit it in vain.
"""

import importlib
import re
import warnings
from collections import defaultdict
from pathlib import Path

import pytest
import torch

import tileweave
from tileweave import _core
from tileweave._jit._caller import Caller

pytestmark = pytest.mark.sim

SYNCHRONIZATION = re.compile(
    r"(?:@!?%?\w+ )?\b(bar\.\w+|barrier\.\w+|fence\.[\w.:]+|mbarrier\.(?:arrive|try_wait)|(?:wgmma|cp\.async[.a-z]*)\."
    r"(?:fence|commit_group|wait_group|wait_all))[^;]*;"
)


def synchronizing_statements(ptx):
    """For each statement of the CUDA source and kind of instruction, where its copies are in the PTX."""
    table = re.search(r'\.file\s+(\d+) ".*tileweave-locations"', ptx)[1]
    statements, statement_at, statement = defaultdict(list), {}, None
    for line in re.finditer(r".*\n", ptx):
        if loc := re.match(r"\s*\.loc\s+((\d+) (\d+) \d+)(?:.*inlined_at (.*))?", line[0]):
            statement = statement_at[loc[1]] = int(loc[3]) if loc[2] == table else statement_at.get(loc[4])
        for match in SYNCHRONIZATION.finditer(ptx, line.start(), line.end()):
            statements[statement, match[1]].append(match)
    return statements


def without(ptx, matches):
    for match in reversed(matches):
        succeeded = re.search(r"try_wait\S* (\S+),", match[0])
        ptx = ptx[: match.start()] + (f"setp.eq.u32 {succeeded[1]}, 0, 0;" if succeeded else "") + ptx[match.end() :]
    return ptx


def is_reported(artifact, inputs):
    kernel = tileweave.Kernel(Caller(_core.StoredVariants(artifact.to_bytes()), simulated=True))
    with warnings.catch_warnings(), tileweave.simulation(multiprocessors=1):
        warnings.simplefilter("error", RuntimeWarning)
        try:
            kernel(*inputs)
        except (tileweave.SimulationError, RuntimeWarning) as report:
            assert re.match("race|deadlock|uninitialised|invalid mbarrier|no wgmma.fence|possible race", str(report))
            return True
    return False


def assembled_fences(source):
    """How many `WARPGROUP.ARRIVE` instructions the machine code has."""
    return _core.compile_cuda(source, "sm_90a", True, True)[1].count((0x79C5).to_bytes(8, "little"))


def ptxas_puts_back(source, position):
    """Whether that `wgmma.fence` is in the machine code even if it is dropped from the source.

    ptxas wants one after a branch, such as the wait for a slot between two gemms, where the manual asks for none.
    """
    fence = list(re.finditer(r"tw::wgmma_fence\(\);", source))[position]
    return assembled_fences(source[: fence.start()] + source[fence.end() :]) >= assembled_fences(source)


def artifact_of(builder, arguments, arch):
    module, function = builder.split(".")
    program = getattr(importlib.import_module(module), function).get_tir(*arguments)
    return tileweave.compile(program, out_idx=[-1], target=f"sim -arch={arch}")._program.artifact


def unreported_drops(builder, arguments, shapes, arch, kind=""):
    artifact = artifact_of(builder, arguments, arch)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float16) for shape in shapes]
    assert not is_reported(artifact, inputs)

    statements = synchronizing_statements(artifact.ptx)
    assert any(key[1].startswith(kind) for key in statements)
    fences = sorted(key for key in statements if key[1] == "wgmma.fence")
    return [
        key
        for key, matches in statements.items()
        if key[1].startswith(kind)
        and not is_reported(artifact.with_ptx(without(artifact.ptx, matches)), inputs)
        and not (key in fences and ptxas_puts_back(artifact.source, fences.index(key)))
    ]


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")


GEMM = "gemm.matmul", (256, 256, 512), [(256, 512), (512, 256)]


def attention(length, *arguments, heads=1):
    return "attention.attention", (1, heads, length, 128, *arguments), [(1, heads, length, 128)] * 3


# Every loop goes round its ring more than once, and the one multiprocessor gets more than one tile. With cp.async, a
# loop must also end on the slot that the next one fills first, as four iterations round three slots do.
KERNELS = {
    "gemm-sm_90": (*GEMM, "sm_90"),
    "gemm-sm_80": (*GEMM, "sm_80"),
    "attention-sm_90": (*attention(1024, False), "sm_90"),
    "attention-sm_80": (*attention(512, False), "sm_80"),
    "causal-sm_90": (*attention(256, True, 128, 32, heads=67), "sm_90"),  # A small grid would get deeper rings.
    "causal-sm_80": (*attention(256, True, 128, 32, 3), "sm_80"),
}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_every_dropped_barrier_fence_or_wait_is_reported(kernel):
    assert unreported_drops(*kernel) == []


def test_ptxas_does_not_put_back_a_fence_that_is_idle():
    source = artifact_of(*GEMM[:2], "sm_90").source.replace("tw::wgmma_fence();", "tw::wgmma_fence();" * 2)
    assert not ptxas_puts_back(source, 0)


def test_a_cluster_needs_the_fence_after_its_mbarriers_are_initialised():
    assert unreported_drops("gemm_multicast.matmul_multicast", *GEMM[1:], "sm_90", "fence.mbarrier_init") == []
