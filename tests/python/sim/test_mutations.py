"""Drops each barrier, fence and wait from generated kernels in turn.

That the simulator reports a drop shows both that it would catch the compiler forgetting that one, and that the compiler
does not emit it in vain.
"""

import importlib
import re
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import torch

import tileweave
from tileweave._caller import Caller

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
    kernel = tileweave.Kernel(Caller.of_artifact(artifact, True, lambda: artifact))
    with warnings.catch_warnings(), tileweave.simulation(multiprocessors=1):
        warnings.simplefilter("error", RuntimeWarning)
        try:
            kernel(*inputs)
        except (tileweave.SimulationError, RuntimeWarning) as report:
            assert re.match("race|deadlock|uninitialised|invalid mbarrier|no wgmma.fence|possible race", str(report))
            return True
    return False


# How many statements of a kind a kernel may lose unreported, and why.
SPARE_IN_GEMM = {
    "sm_90": {
        # It shows the initialised mbarriers to the copy engine, which the simulator takes for granted.
        "fence.mbarrier_init.release.cluster": 1,
    },
    "sm_80": {},
}
SPARE_IN_ATTENTION = {
    "sm_90": {
        **SPARE_IN_GEMM["sm_90"],
        # Of two gemms that are issued back to back, either's fence orders all the registers that the PTX names.
        "wgmma.fence": 2,
    },
    "sm_80": {},
}
SPARE_IN_CAUSAL = {
    # The barrier between the unmasked and the masked loop matters for other trip counts.
    "sm_80": {"bar.sync": 1},
    "sm_90": {
        **SPARE_IN_ATTENTION["sm_90"],
        # The epilogue reuses Q's storage, and as it happens each warp overwrites only the rows that it read itself.
        "bar.sync": 1,
    },
}

# Every loop goes round its ring more than once, and the one multiprocessor gets more than one tile.
KERNELS = {
    "gemm": ("gemm.matmul", (256, 256, 512), [(256, 512), (512, 256)], SPARE_IN_GEMM),
    "attention": ("attention.attention", (1, 1, 512, 128, False), [(1, 1, 512, 128)] * 3, SPARE_IN_ATTENTION),
    "causal": ("attention.attention", (1, 1, 256, 128, True, 128, 32), [(1, 1, 256, 128)] * 3, SPARE_IN_CAUSAL),
}


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize(("builder", "arguments", "shapes", "spare"), KERNELS.values(), ids=KERNELS)
def test_every_dropped_barrier_fence_or_wait_is_reported(builder, arguments, shapes, spare, arch, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    module, function = builder.split(".")
    program = getattr(importlib.import_module(module), function).get_tir(*arguments)
    artifact = tileweave.compile(program, out_idx=[-1], target=f"sim -arch={arch}")._program.artifact
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float16) for shape in shapes]
    assert not is_reported(artifact, inputs)

    statements = synchronizing_statements(artifact.ptx)
    assert len(statements) >= 3
    unreported = [
        key
        for key, matches in statements.items()
        if not is_reported(artifact.with_ptx(without(artifact.ptx, matches)), inputs)
    ]
    assert Counter(kind for _, kind in unreported) <= Counter(spare[arch]), unreported
