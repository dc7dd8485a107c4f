"""The speeds that the project sets itself, and how the results stand against them."""

import statistics
from dataclasses import dataclass

from .results import TILELANG, TILEWEAVE, mean_by_example

STATIC_GEMM, DYNAMIC_GEMM = "GEMM float16 4096x4096x4096", "dynamic GEMM float16 4096x4096x4096"


@dataclass
class Target:
    work: str
    measure: str
    goal: float
    figure: float | None  # None if it was not measured.

    @property
    def met(self):
        return self.figure is not None and self.figure >= self.goal


def compile_ratio(row):
    times = row.compile_seconds()
    return times and times[1] / times[0]


def targets(rows):
    def of(group, rival, combine=min):
        ratios = [row.ratio(rival) for row in rows if row.group == group]
        return combine(ratios) if ratios and all(ratios) else None

    # A row that TileLang runs and we do not is the worst of losses.
    shared = [row for row in rows if row.rate(TILELANG)]
    lowest = min((row.ratio(TILELANG) or 0 for row in shared), default=None)
    rates = {row.name: row.rate(TILEWEAVE) for row in rows}
    static, dynamic = rates.get(STATIC_GEMM), rates.get(DYNAMIC_GEMM)
    gemm, every = "fp16 and bf16 GEMM", "Every example that TileLang runs"
    return [
        Target(gemm, "of cuBLAS, geometric mean", 0.98, of("gemm", "cuBLAS", statistics.geometric_mean)),
        Target(gemm, "of cuBLAS, lowest", 0.93, of("gemm", "cuBLAS")),
        Target("fp8 GEMM", "of `torch._scaled_mm`, lowest", 0.95, of("fp8", "_scaled_mm")),
        Target("Attention forward", "of cuDNN, lowest", 0.92, of("attention forward", "cuDNN")),
        Target("Attention backward", "of cuDNN, lowest", 0.80, of("attention backward", "cuDNN")),
        Target("MLA decode", "of TileLang", 1.05, of("MLA", TILELANG)),
        Target("Softmax, RMS norm, fp8 cast, add, GEMV", "of a copy, lowest", 0.90, of("memory", "copy")),
        Target(every, "of TileLang, geometric mean", 1.10, mean_by_example(shared, lambda row: row.ratio(TILELANG))),
        Target(every, "of TileLang, lowest", 0.95, lowest),
        Target("Cold compile", "times as fast as TileLang, geometric mean", 5, mean_by_example(shared, compile_ratio)),
        Target("GEMM with dynamic M, N and K", "of the static one", 0.97, static and dynamic and dynamic / static),
    ]
