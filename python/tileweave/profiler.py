"""Times and checks kernels, on the caller's inputs or on generated ones."""

from ._runtime._profiling._profiler import Profiler
from ._runtime._profiling._supply import TensorSupplyType
from ._runtime._profiling._timing import do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
