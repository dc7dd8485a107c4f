"""Times and checks kernels, on inputs of the caller's or made-up ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _timing
from ._compare import as_list, assert_outputs_close
from ._supply import TensorSupplyType, make_up
from ._timing import do_bench

if TYPE_CHECKING:
    from ._kernel import Kernel

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]


class Profiler:
    """What `kernel.get_profiler()` returns. Calling it calls the kernel."""

    def __init__(self, kernel: Kernel, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
        self.func = kernel
        self.supply_type = supply_type

    def __call__(self, *args: Any) -> Any:
        return self.func(*args)

    def _get_inputs(
        self, with_output: bool = False, dynamic_symbolic_constraints: Mapping[str, int] | None = None
    ) -> list[Any]:
        signature = self.func._signature
        parameters = signature.parameters if with_output else signature.inputs
        return make_up(signature, parameters, self.supply_type, dynamic_symbolic_constraints or {})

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
        """
        _timing.check_choices(backend, return_mode, quantiles)
        inputs = self._get_inputs(False, dynamic_symbolic_constraints) if input_tensors is None else input_tensors
        if device is not None and input_tensors is None and not self.func._signature.simulated:
            inputs = [value.to(device) if hasattr(value, "to") else value for value in inputs]
        timed = func or self.func

        def run() -> None:
            timed(*inputs)

        if self.func._signature.simulated:
            times = [_timing.time_simulated(run)]
        else:
            device = next((value.device for value in inputs if getattr(value, "is_cuda", False)), device)
            times = _timing.time_on_gpu(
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
        reference returns or, if that is nothing too, with what it leaves in them.
        """
        try:
            assert_outputs_close(*self._run_both(reference_program, input_tensors), rtol, atol, max_mismatched_ratio)
        except AssertionError as error:
            raise AssertionError(f"{err_msg}: {error}" if err_msg else str(error)) from None

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], object] | None = None,
    ) -> None:
        """As `assert_allclose`, but `manual_check_prog(outputs, reference_outputs)` does the comparing."""
        if manual_check_prog is None:
            raise ValueError("manual_assert_close needs manual_check_prog")
        manual_check_prog(*self._run_both(reference_program, input_tensors))

    def assert_consistent(self, repeat: int = 10) -> None:
        """Raises AssertionError if runs on the same inputs differ by more than rounding."""
        inputs = self._get_inputs()
        first = self._outputs_of(self.func, inputs)
        for _ in range(repeat):
            assert_outputs_close(self._outputs_of(self.func, inputs), first, 1e-5, 1e-8, 0)

    def _run_both(self, reference: Callable[..., Any], inputs: Sequence[Any] | None) -> tuple[list[Any], list[Any]]:
        inputs = self._get_inputs() if inputs is None else inputs
        return self._outputs_of(self.func, inputs), self._outputs_of(reference, inputs)

    def _outputs_of(self, program: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
        copies = self._with_written_copied(inputs)
        outputs = as_list(program(*copies))
        return outputs or [copy for copy, original in zip(copies, inputs, strict=True) if copy is not original]

    def _with_written_copied(self, inputs: Sequence[Any]) -> list[Any]:
        entries = self.func._signature.inputs
        if len(inputs) != len(entries):
            return list(inputs)  # The kernel words the error.
        return [
            _copy(value) if entry.written or entry.kind == "pointer" else value
            for entry, value in zip(entries, inputs, strict=True)
        ]


def _copy(value: Any) -> Any:
    if hasattr(value, "untyped_storage"):
        # The whole storage, so that the copy has the same strides and alignment.
        storage = value.untyped_storage().clone()
        return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())
    return value.copy() if hasattr(value, "copy") else value
