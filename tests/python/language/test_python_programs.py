"""Random programs give the same as a kernel and as plain Python."""

import random

import pytest
import torch

import python_programs
from kernel_runner import ints, run


@pytest.mark.parametrize("seed", range(40))
def test_a_traced_program_computes_what_python_does(seed):
    text = python_programs.source(seed)
    kernel, generator = python_programs.as_kernel(text), random.Random(seed)
    for _ in range(4):
        start = [generator.randrange(12) for _ in range(python_programs.CELLS)]
        memory = torch.tensor(start, dtype=torch.int32)
        results = run(kernel, memory, ints(len(python_programs.RESULTS), dtype=torch.int64))
        assert (memory.tolist(), results.tolist()) == python_programs.in_python(text, start), text
