"""Checking and timing one candidate."""

from __future__ import annotations

import contextlib
import contextvars
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .._jit._kernel import JITKernel
from .._runtime._profiling._supply import TensorSupplyType
from ..profiler import Profiler

_given_inputs: contextvars.ContextVar[Sequence[Any] | None] = contextvars.ContextVar("autotune_inputs", default=None)


@contextlib.contextmanager
def set_autotune_inputs(*tensors: Any) -> Iterator[None]:
    """Has tuning inside the `with` block run on these arguments, or this one list of them. They are not changed."""
    token = _given_inputs.set(tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors)
    try:
        yield
    finally:
        _given_inputs.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    """The arguments of the innermost `set_autotune_inputs` block, if there is one."""
    given = _given_inputs.get()
    return None if given is None else list(given)


@dataclass(frozen=True)
class Method:
    """How candidates are measured. `autotune` describes the fields."""

    warmup: float = 25
    rep: float = 100
    timeout: float = 100
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    cache_input_tensors: bool = False
    backend: str = "event"
    early_stop: bool = False
    early_stop_factor: float = 2.0

    @property
    def checks(self) -> dict[str, Callable[..., Any] | None]:
        """The functions that decide whether a candidate is right."""
        if self.ref_prog is None or self.skip_check:
            return {}
        return {"ref_prog": self.ref_prog, "manual_check_prog": self.manual_check_prog}


class Bench:
    """Measures the candidates of one search. `call_inputs` gives an eager call's own arguments, if it has them."""

    def __init__(self, method: Method, call_inputs: Callable[[JITKernel], Sequence[Any] | None]) -> None:
        self._method = method
        self._call_inputs = call_inputs
        self._cached: tuple[object, Sequence[Any]] | None = None
        self._best: float | None = None

    def latency(self, kernel: JITKernel) -> float:
        """Raises if the kernel fails, is wrong or takes too long."""
        if any(entry.heaps and entry.written for entry in kernel._signature.inputs):
            raise RuntimeError("it writes to a symmetric heap, where tuning would change other ranks' data")
        method = self._method
        profiler = kernel.get_profiler(method.supply_type)
        inputs = self._inputs(kernel, profiler)
        cutoff = self._best * method.early_stop_factor if method.early_stop and self._best else None
        with _time_limit(method.timeout):
            self._check(profiler, inputs)
            latency = self._time(profiler, None, inputs, cutoff)
        self._best = min(latency, self._best or latency)
        return latency

    def check(self, kernel: JITKernel) -> None:
        """Raises if the kernel is wrong."""
        if self._method.checks:
            profiler = kernel.get_profiler(self._method.supply_type)
            self._check(profiler, self._inputs(kernel, profiler))

    def reference_latency(self, kernel: JITKernel) -> float | None:
        if not self._method.checks:
            return None
        profiler = kernel.get_profiler(self._method.supply_type)
        return self._time(profiler, self._method.ref_prog, self._inputs(kernel, profiler), None)

    def _inputs(self, kernel: JITKernel, profiler: Profiler) -> Sequence[Any]:
        if (given := _given_inputs.get()) is not None:
            return given
        if self._method.supply_prog is None and (own := self._call_inputs(kernel)) is not None:
            return own
        params = [param for index, param in enumerate(kernel.params) if index not in kernel.out_idx]
        if self._cached is None or self._cached[0] != params or not self._method.cache_input_tensors:
            self._cached = params, (self._method.supply_prog or (lambda _: profiler._get_inputs()))(params)
        return self._cached[1]

    def _check(self, profiler: Profiler, inputs: Sequence[Any]) -> None:
        method = self._method
        if method.ref_prog is None or method.skip_check:
            return
        if method.manual_check_prog is not None:
            profiler.manual_assert_close(method.ref_prog, inputs, method.manual_check_prog)
        else:
            profiler.assert_allclose(method.ref_prog, inputs, method.atol, method.rtol, method.max_mismatched_ratio)

    def _time(
        self, profiler: Profiler, func: Callable[..., Any] | None, inputs: Sequence[Any], cutoff: float | None
    ) -> float:
        method = self._method
        return float(
            profiler.do_bench(
                func,
                method.warmup,
                method.rep,
                input_tensors=inputs,
                backend=method.backend,
                early_stop_baseline=cutoff,
            )
        )


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Interrupts Python and the simulator if the process's alarm is free. Otherwise it complains afterwards."""

    def expire(*_: object) -> NoReturn:
        raise TimeoutError(f"it took more than {seconds} s")

    start = time.monotonic()
    with contextlib.ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread() and signal.getitimer(signal.ITIMER_REAL)[0] == 0:
            cleanup.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, expire) or signal.SIG_DFL)
            cleanup.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    if time.monotonic() - start > seconds:
        expire()
