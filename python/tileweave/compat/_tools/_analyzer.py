"""`Analyzer`: the work of a traced function, and the least time that it takes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from ... import _core
from ... import language as T
from ._arch import CUDA


@dataclass(frozen=True)
class AnalysisResult:
    total_flops: int  # Of gemms.
    total_global_bytes: int  # That the statements read and write, whether or not a cache has them.
    estimated_time: float  # In seconds: the roofline.
    expected_tflops: float  # The GPU's peak for these gemms.
    expected_bandwidth_GBps: float


class Analyzer:
    def __init__(self, fn: T.PrimFunc, device: CUDA, sizes: Mapping[str, int] | None = None) -> None:
        """`sizes` has values for the dynamic sizes and integer parameters."""
        self._device = device
        self._work = _core.count_work(fn._function, device.record, dict(sizes or {}))

    def ir_pass(self) -> Analyzer:
        return self

    def calculate(self) -> AnalysisResult:
        work, record = self._work, self._device.record
        for guess in work.guesses:
            file, line, _ = guess.at.frames[-1]
            warnings.warn(f"{file}:{line}: {guess.text}", RuntimeWarning, stacklevel=2)
        has_products = work.product_flops > 0
        peak = work.product_flops / work.product_seconds if has_products else record.product_flops_per_second(T.float16)
        counts = round(work.product_flops), round(work.requested_bytes)
        return AnalysisResult(*counts, work.seconds, peak / 1e12, record.peaks.memory_gb_per_second)

    @classmethod
    def analysis(cls, fn: T.PrimFunc, device: CUDA, sizes: Mapping[str, int] | None = None) -> AnalysisResult:
        return cls(fn, device, sizes).calculate()
