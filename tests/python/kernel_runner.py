"""Running a traced function on CPU tensors, whichever device the tests use."""

import inspect

import pytest
import torch

import tileweave
from tileweave.utils.device import get_current_device


def run(func, *args, **options):
    """Launches `func` and copies its tensors back, so that the arguments show what it wrote. Returns the last."""
    moved = [arg.to(get_current_device()) if isinstance(arg, torch.Tensor) else arg for arg in args]
    tileweave.compile(func, **options)(*moved)
    for arg, result in zip(args, moved, strict=True):
        if result is not arg:
            arg.copy_(result)
    return args[-1]


def ints(*shape, value=-7, dtype=torch.int32):
    return torch.full(shape, value, dtype=dtype)


def floats(*shape, value=-7.0, dtype=torch.float32):
    return torch.full(shape, value, dtype=dtype)


def random(*shape, dtype=torch.float32, seed=0):
    """Small whole numbers, so that sums and products are exact in every type."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected).to(actual.dtype), rtol=0, atol=0, equal_nan=True)


class refused:
    """Expects a CompileError that matches `pattern`, at the line of the calling test that is marked `# here`."""

    def __init__(self, pattern):
        self._raises = pytest.raises(tileweave.CompileError, match=pattern)

    def __enter__(self):
        caller = inspect.currentframe().f_back
        lines, first = inspect.getsourcelines(caller.f_code)
        self._file = caller.f_code.co_filename
        self._lines = [first + i for i, line in enumerate(lines) if line.rstrip().endswith("# here")]
        self._caught = self._raises.__enter__()
        return self._caught

    def __exit__(self, *exception):
        handled = self._raises.__exit__(*exception)
        if handled:
            assert self._caught.value.file == self._file
            assert self._caught.value.line in self._lines
        return handled
