"""A Triton kernel with its arguments, ready to run or only to compile."""

from dataclasses import dataclass

import triton
from triton.backends.compiler import GPUTarget


@dataclass
class Launch:
    kernel: object
    grid: tuple
    arguments: tuple
    result: object
    warps: int
    stages: int = 3

    def run(self):
        self.kernel[self.grid](*self.arguments, num_warps=self.warps, num_stages=self.stages)
        return self.result

    def compile_without_gpu(self, capability):
        """Leaves the kernel in Triton's cache. The process cannot run Triton kernels afterwards."""
        triton.runtime.driver.set_active(_AbsentGpu(capability))
        return self.kernel.warmup(*self.arguments, grid=self.grid, num_warps=self.warps, num_stages=self.stages)


class _AbsentGpu:
    """As much of a driver as compiling asks for."""

    def __init__(self, capability):
        self._capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self._capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _device):
        return 0
