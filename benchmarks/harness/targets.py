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
    linear, attention = "Linear layer with bias and ReLU", "Attention, lengths 256 to 32768"
    mean = statistics.geometric_mean
    gemm, every = "fp16 and bf16 GEMM", "Every example that TileLang runs"
    return [
        Target(gemm, "of cuBLAS, geometric mean", 0.98, of("gemm", "cuBLAS", mean)),
        Target(gemm, "of cuBLAS, lowest", 0.93, of("gemm", "cuBLAS")),
        Target("fp8 GEMM", "of `torch._scaled_mm`, lowest", 0.95, of("fp8", "_scaled_mm")),
        Target(linear, "of cuBLAS, geometric mean", 1.06, of("linear", "cuBLAS", mean)),
        Target(linear, "of cuBLAS, lowest", 0.98, of("linear", "cuBLAS")),
        Target("Block-scaled fp8 GEMM", "of `torch._scaled_mm`", 1.00, of("block-scaled", "_scaled_mm")),
        Target("Grouped GEMM", "of `torch._grouped_mm`", 1.00, of("grouped", "_grouped_mm")),
        Target("int4 GEMM", "of cuBLAS on float16 weights", 0.97, of("int4", "cuBLAS on float16 weights")),
        Target("int4 GEMM with up to 16 rows", "of a copy, lowest", 0.85, of("int4 decode", "copy")),
        Target("Attention forward", "of cuDNN, lowest", 0.92, of("attention forward", "cuDNN")),
        Target(attention, "of cuDNN, geometric mean", 1.06, of("any attention", "cuDNN", mean)),
        Target(attention, "of cuDNN, lowest", 0.98, of("any attention", "cuDNN")),
        Target("Attention backward", "of cuDNN, lowest", 1.02, of("attention backward", "cuDNN")),
        Target("fp8 attention", "of our float16 kernel", 1.60, of("fp8 attention", "our float16")),
        Target("Paged attention", "of the contiguous kernel, lowest", 0.95, of("paged", "contiguous")),
        Target("MLA decode", "of TileLang", 1.05, of("MLA", TILELANG)),
        Target("Softmax, RMS norm, fp8 cast, add, GEMV", "of a copy, lowest", 0.90, of("memory", "copy")),
        Target("Top-k", "of a copy", 0.80, of("top-k", "copy")),
        Target(every, "of TileLang, geometric mean", 1.10, mean_by_example(shared, lambda row: row.ratio(TILELANG))),
        Target(every, "of TileLang, lowest", 0.95, lowest),
        Target("Cold compile", "times as fast as TileLang, geometric mean", 5, mean_by_example(shared, compile_ratio)),
        Target("GEMM with dynamic M, N and K", "of the static one", 0.97, static and dynamic and dynamic / static),
    ]
