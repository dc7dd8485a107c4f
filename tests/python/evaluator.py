"""The tile-level evaluator on torch tensors: what a program means, whatever the compiler does with it."""

import torch

from tileweave import _core


def evaluate(program, *arguments):
    """Runs `program` in place on CPU tensors and scalars, outputs included."""
    _core.evaluate(program._function, [_describe(argument) for argument in arguments])


def evaluate_on_ranks(program, arguments):
    """The same, with a list of arguments for each rank."""
    _core.evaluate_on_ranks(program._function, [[_describe(argument) for argument in own] for own in arguments])


def packed(matrix, bits):
    """A contiguous matrix of bytes, as the argument for one of elements of that many bits."""
    rows, columns = matrix.shape[0], matrix.shape[1] * 8 // bits
    return _core.HostTensor(matrix.data_ptr(), (rows, columns), (columns, 1))


def _describe(argument):
    if not isinstance(argument, torch.Tensor):
        return argument
    assert argument.device.type == "cpu"
    return _core.HostTensor(argument.data_ptr(), argument.shape, argument.stride())
