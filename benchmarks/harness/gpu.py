"""What the referee's process does with the GPU."""

import functools
import importlib

import timing
import torch
from workloads import workloads

from . import contest
from .candidates import function_of


def prepare(compilers):
    """Leaves the GPU alone, since another process may be timing."""
    for name in compilers:
        importlib.import_module(name.lower())


@functools.cache
def _load_libraries():
    """Reading them from disk could pass for a hang of the first candidate that needs them."""
    torch.backends.cudnn.benchmark = True  # cuDNN picks its convolution by timing.
    ones = torch.ones(1, 8, 64, 64, dtype=torch.float16, device="cuda")
    torch.conv2d(ones @ ones, ones)


def hold(folder, samples, name, candidates, announce):
    _load_libraries()
    workload = next(workload for workload in workloads() if workload.name == name)
    with torch.device("cuda"):
        operand_sets = timing.rotation(workload.operands)

    def load(candidate):
        return function_of(workload, candidate, folder)

    return contest.hold(workload, candidates, load, operand_sets, timing.race, samples, announce)
