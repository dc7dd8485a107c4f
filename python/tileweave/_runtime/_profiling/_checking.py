"""Runs a kernel and a reference on the same arguments, and finds out what the kernel leaves unwritten."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._compare import as_list, as_tensor, assert_outputs_close, mismatches
from ._copies import protected
from ._subject import Subject

_POISON = 0xFF  # It makes a NaN of every float. The simulator has the same.


class Output(NamedTuple):
    value: Any
    before: Any  # What it held before the run: a tensor, or the byte that it was filled with.

    def untouched(self) -> Any:
        """For each element, whether its bits are as they were."""
        before = self.before if isinstance(self.before, int) else _bytes_of(self.before)
        return (_bytes_of(self.value) == before).all(-1)


class Run(NamedTuple):
    returned: list[Output]
    written: list[Output]  # The arguments that the kernel may write.
    reached: list[Output]  # The tensors that it may write through addresses.


def _bytes_of(value: Any) -> Any:
    import torch

    tensor = as_tensor(value).detach().contiguous()
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).view(*tensor.shape, tensor.element_size())


def _filling_results(byte: int) -> contextlib.AbstractContextManager[Any]:
    """On a GPU, a result gets memory that may still hold the right answer, from another candidate."""
    import torch

    class Filling(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **kwargs or {})
            if func is torch.empty_strided:
                result.untyped_storage().fill_(byte)
            return result

    return Filling()


def _invert(array: Any) -> None:
    import torch

    size = array.itemsize
    words = array.view(getattr(torch, f"int{size * 8}") if isinstance(array, torch.Tensor) else f"i{size}")
    words[...] = ~words


def run(kernel: Subject, program: Callable[..., Any], inputs: Sequence[Any], inverted: bool = False) -> Run:
    """Runs `program`, which is the kernel or stands for it. With `inverted`, its outputs start with other bits."""
    signature, is_kernel = kernel._signature, program is kernel
    fill = 0 if inverted and not signature.simulated else _POISON
    with protected(kernel, inputs, copies_all=not is_kernel) as (arguments, reached):
        pairs = zip(signature.inputs, arguments, strict=False)
        written = [(e, a) for e, a in pairs if (e.written or e.kind == "pointer") and hasattr(a, "__dlpack__")]
        for entry, array in written:
            if inverted and entry.kind == "tensor" and not entry.read:
                _invert(array)
        arrays = [*(array for _, array in written), *reached]
        before = [as_tensor(array).detach().clone() for array in arrays]
        with _filling_results(fill) if is_kernel and not signature.simulated else contextlib.nullcontext():
            returned = as_list(program(*arguments))
        # Restoring the reached tensors changes all that shares their memory.
        kept = [each.clone() if reached and hasattr(each, "clone") else each for each in (*arrays, *returned)]
    outputs = list(map(Output, kept, [*before, *[fill] * len(returned)]))
    return Run(outputs[len(arrays) :], outputs[: len(written)], outputs[len(written) : len(arrays)])


def _changed(outputs: Sequence[Output]) -> list[int]:
    return [index for index, output in enumerate(outputs) if not output.untouched().all()]


def paired(got: Run, expected: Run) -> tuple[Callable[[Run], list[Output]], list[Any]]:
    """How to pick the outputs of a run of the kernel, and what the reference says of them.

    The outputs are what a program returns, or else the arguments that it may write. Other memory counts if the
    reference changes it.
    """
    both_return = bool(got.returned and expected.returned)
    written = _changed(expected.written) if both_return else []
    reached = (
        _changed(expected.reached)
        if expected.returned
        else sorted({*_changed(got.reached), *_changed(expected.reached)})
    )
    only_reached = _changed(got.reached) if expected.returned and not (got.returned or got.written) else []

    def pick(run: Run) -> list[Output]:
        main = run.returned or run.written or [run.reached[index] for index in only_reached]
        return [*main, *(run.written[index] for index in written), *(run.reached[index] for index in reached)]

    return pick, [output.value for output in pick(expected)]


def assert_close(
    kernel: Subject, reference: Callable[..., Any], inputs: Sequence[Any], rtol: float, atol: float, ratio: float
) -> None:
    """`ratio` of the elements may differ by more than the tolerances, but none because it is unwritten."""
    got = run(kernel, kernel, inputs)
    pick, expected = paired(got, run(kernel, reference, inputs))
    outputs = pick(got)
    assert_outputs_close([output.value for output in outputs], expected, rtol, atol, ratio)
    _assert_informative(expected)
    again: list[Output] = []
    for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if wanted is None:
            continue
        unwritten = output.untouched()
        if not isinstance(output.before, int):
            unwritten &= mismatches(as_tensor(output.value), as_tensor(wanted), rtol, atol)
        elif kernel._signature.simulated and _may_be_poison(output.value):
            # The simulator's poison is always the same, so rounding that happens to give it must be told apart here.
            unwritten &= mismatches(as_tensor(output.value), as_tensor(wanted), rtol, max(atol, 1))
        if unwritten.any():  # The kernel may have written what was there.
            again = again or pick(run(kernel, kernel, inputs, inverted=True))
            unwritten &= again[index].untouched()
        if unwritten.any():
            first = tuple(unwritten.nonzero()[0].tolist())
            raise AssertionError(f"{int(unwritten.sum())} elements of output {index} are not written, from {first} on")


def _may_be_poison(value: Any) -> bool:
    """Whether the poison is an ordinary value of this type."""
    name = str(value.dtype)
    return "int" in name or "float4" in name


def _assert_informative(expected: Sequence[Any]) -> None:
    given = [as_tensor(value) for value in expected if value is not None]
    if not given:
        raise AssertionError("there is nothing to compare: the reference gives no output, and writes none")
    filled = [value for value in given if value.numel() > 0]
    if filled and all("float4" not in str(value.dtype) and (value != value).all() for value in filled):
        raise AssertionError("the reference gives only NaN for these inputs, so it cannot tell right from wrong")
