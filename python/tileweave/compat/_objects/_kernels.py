"""Compiled kernels, with their parameters and profilers."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import language as T
from ..._base._files import FilePath
from ..._jit._kernel import JITKernel
from ..._runtime._profiling._profiler import Profiler
from ..._runtime._signature import KernelParam
from .._tvm import Target
from ._extension import added_to_base


@dataclass(frozen=True)
class CompiledArtifact:
    """What a compile has made."""

    params: list[KernelParam]
    kernel_source: str
    target: Target


class KernelAdapter:
    """What launches a kernel. All else that it is asked for, such as `params`, is the kernel's."""

    def __init__(self, kernel: JITKernel) -> None:
        self.func = kernel
        self.result_idx = kernel.out_idx
        self.device_kernel_source = self.kernel_global_source = kernel.get_kernel_source()

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.func(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("func"), name)

    @property
    def host_kernel_source(self) -> str:
        return self.func.get_host_source()

    def get_device_source(self) -> str:
        return self.device_kernel_source


def _show(export: Callable[[FilePath], None]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        export(path := Path(folder, "code"))
        print(path.read_text(encoding="utf-8"))


@added_to_base
class _KernelMembers(JITKernel):
    @property
    def kernel_source(self) -> str:
        """`get_kernel_source()`."""
        return self.get_kernel_source()

    @property
    def host_source(self) -> str:
        """`get_host_source()`."""
        return self.get_host_source()

    @property
    def artifact(self) -> CompiledArtifact:
        """The parameters, the CUDA text and the target."""
        return CompiledArtifact(self.params, self.get_kernel_source(), Target(self.target))

    @property
    def adapter(self) -> KernelAdapter:
        """Something that launches the kernel, and has its sources."""
        return KernelAdapter(self)

    @property
    def compile_flags(self) -> list[str]:
        """What the CUDA compiler was given, from all sources."""
        return list(self._program.recipe.options.flags)

    @staticmethod
    def from_tilelang_function(tilelang_func: T.PrimFunc, **options: Any) -> JITKernel:
        """The constructor."""
        return JITKernel(tilelang_func, **options)

    def print_source_code(self, which: str = "kernel", file: FilePath | None = None) -> None:
        """`show_source`. With `file`, the kernel's source is also written there."""
        if file is not None:
            self.export_sources(kernel_path=file)
        self.show_source(which)

    def show_ptx(self) -> None:
        """Prints what `export_ptx` writes."""
        _show(self.export_ptx)

    def show_sass(self) -> None:
        """Prints what `export_sass` writes."""
        _show(self.export_sass)

    def update_tuner_result(self, latency: float, config: dict[str, Any], ref_latency: float | None) -> JITKernel:
        """Sets what `get_tuner_result` gives, and returns the kernel."""
        self.latency, self.config, self.ref_latency = latency, config, ref_latency
        return self


@added_to_base
class _ParameterMembers(KernelParam):
    @staticmethod
    def from_buffer(buffer: Any) -> KernelParam:
        """The parameter that a tensor of a traced function becomes."""
        return KernelParam(buffer.dtype, list(buffer.shape), buffer.name)

    @staticmethod
    def from_var(var: Any) -> KernelParam:
        """The parameter that a scalar of a traced function becomes."""
        return KernelParam(var.dtype, [], var.name)

    def is_float4(self) -> bool:
        """Whether its type is a 4-bit float."""
        return str(self.dtype).startswith("float4")

    def tilelang_dtype(self) -> Any:
        """Its type, as a `T.dtype`."""
        return T.dtype(self.dtype)


@added_to_base
class _ProfilerMembers(Profiler):
    @property
    def params(self) -> list[KernelParam]:
        """The kernel's parameters, outputs included."""
        return self.func._signature.kernel_params()

    @property
    def result_idx(self) -> list[int]:
        """The positions of the outputs among `params`."""
        return list(self.func._signature.result_indices)

    @property
    def adapter(self) -> Any:
        """What launches the kernel."""
        return getattr(self.func, "adapter", self.func)

    def init_distributed(self) -> None:
        """Joins the other workers of torchrun, so that made-up inputs can lie in the symmetric heap."""
        from .._tilescale import init_distributed

        init_distributed()
