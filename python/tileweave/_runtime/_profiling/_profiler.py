"""The object that times and checks one kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _checking, _timing
from ._compare import as_tensor, assert_outputs_close
from ._copies import protected
from ._subject import Subject
from ._supply import TensorSupplyType, generate_arguments


class Profiler:
    """What `kernel.get_profiler()` returns. Calling it calls the kernel."""

    def __init__(self, kernel: Subject, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
        self.func = kernel
        self.supply_type = supply_type

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> list[Any]:
        signature = self.func._signature
        parameters = signature.parameters if with_output else signature.inputs
        return generate_arguments(signature, parameters, self.supply_type, dynamic_symbolic_constraints or {})

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Calls the kernel, or `func`, on made-up inputs."""
        return (func or self.func)(*self._get_inputs())

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        device: Any = None,
        early_stop_baseline: float | None = None,
    ) -> Any:
        """`tileweave.profiler.do_bench` for the kernel, or for `func` on the kernel's inputs.

        `dynamic_symbolic_constraints` gives by name the dynamic sizes and scalars that made-up inputs need.
        `input_tensors` stay as they are, unless the kernel needs some of them in a symmetric heap.
        """
        _timing.check_choices(backend, return_mode, quantiles)
        inputs = self._get_inputs(False, dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        if device is not None and input_tensors is None and not self.func._signature.simulated:
            inputs = [value.to(device) if hasattr(value, "to") else value for value in inputs]
        timed, signature = func or self.func, self.func._signature
        with contextlib.ExitStack() as cleanup:
            if input_tensors is not None and not any(entry.heaps for entry in signature.inputs):
                inputs = cleanup.enter_context(protected(self.func, inputs, timed is not self.func)).arguments
            run = functools.partial(timed, *inputs)
            if signature.simulated:
                times = [_timing.time_simulated(run)]
            else:
                device = next((value.device for value in inputs if getattr(value, "is_cuda", False)), device)
                times = _timing.time_runs(
                    run, warmup, rep, n_warmup, n_repeat, backend, device, early_stop_baseline=early_stop_baseline
                )
        return _timing.summarize(times, quantiles, return_mode)

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
        err_msg: str = "",
    ) -> None:
        """Runs the kernel and the reference on copies of the same inputs, and compares their outputs.

        The outputs of a kernel that returns nothing are the arguments that it writes. They are compared with what the
        reference returns or, if that is nothing too, with what it leaves in them. `max_mismatched_ratio` excuses no
        element that is NaN or unwritten.
        """
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        try:
            _checking.assert_close(self.func, reference_program, inputs, rtol, atol, max_mismatched_ratio)
        except AssertionError as error:
            raise AssertionError(f"{err_msg}: {error}" if err_msg else str(error)) from None

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], object] | None = None,
    ) -> None:
        """As `assert_allclose`, but `manual_check_prog(outputs, reference_outputs)` does the comparing.

        It raises, or returns False, if they differ.
        """
        if manual_check_prog is None:
            raise ValueError("manual_assert_close needs manual_check_prog")
        inputs = self._get_inputs() if input_tensors is None else input_tensors
        got = _checking.run(self.func, self.func, inputs)
        pick, expected = _checking.paired(got, _checking.run(self.func, reference_program, inputs))
        verdict = manual_check_prog([output.value for output in pick(got)], expected)
        is_truth_value = isinstance(verdict, bool) or str(getattr(verdict, "dtype", "")).endswith("bool")
        if is_truth_value and not as_tensor(verdict).all():
            raise AssertionError("manual_check_prog returned False")

    def assert_consistent(self, repeat: int = 10) -> None:
        """Raises AssertionError if runs on the same inputs differ by more than rounding."""
        inputs = self._get_inputs()

        def outputs() -> list[Any]:
            run = _checking.run(self.func, self.func, inputs)
            return [output.value for output in run.returned or run.written]

        first = outputs()
        for _ in range(repeat):
            assert_outputs_close(outputs(), first, 1e-5, 1e-8, 0)
