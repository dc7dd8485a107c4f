"""The objects that users call."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import _torch_state
from .._base._files import FilePath, write_file
from .._base._ranks import RankHeap, context, using_peer_heap
from .._base._target import Target, resolve_target
from .._build._options import resolve_backend, resolve_options
from .._build._recipe import recipe_for
from .._runtime._profiling._supply import TensorSupplyType
from .._runtime._signature import KernelParam
from ._caller import Caller
from ._program import program_for

if TYPE_CHECKING:
    from .._build._report import Report
    from .._build._report._profile import Profile
    from .._runtime._profiling._profiler import Profiler
    from ..language import PrimFunc

_ARTIFACT_MAGIC = b"tileweave artifact\n"


class Kernel:
    """Compiled code, called with positional arguments.

    A call returns the outputs: one bare, several as a list. On a GPU it does not wait for the kernel.
    """

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._signature = caller.signature
        self._is_initialized = False
        self._allocator: RankHeap | None = None

    def __call__(self, *args: Any, stream: Any = None) -> Any:
        """Launches on `stream`, which by default is the current one of the tensors' library."""
        if _torch_state.dynamo_is_tracing():
            from .._torch._tracing import call_kernel, call_outside_graph

            return call_kernel(self._caller.token, *args) if stream is None else call_outside_graph(self, args, stream)
        try:
            if self._is_initialized:
                return self._call_with_heap(args, stream)
            return self._caller.fast_call(*args) if stream is None else self._caller.call(*args, stream=stream)
        except Exception as error:
            # tvm-ffi attaches an object that cannot be pickled, and worker processes must be able to report errors.
            vars(error).pop("__tvm_ffi_error__", None)
            raise

    def initialize(self, allocator: RankHeap, stream: Any = None) -> None:
        """Makes the kernel's peer primitives use the heap `allocator` whenever the calling rank launches it."""
        if not hasattr(allocator, "_heap"):
            raise TypeError(f"initialize takes an allocator from get_allocator, not {type(allocator).__name__}")
        if context.world is None:
            self._allocator = allocator
        else:
            context.world._bindings[self] = allocator
        self._is_initialized = True

    def _call_with_heap(self, args: Sequence[Any], stream: Any) -> Any:
        with self._own_heap():
            return self._caller.fast_call(*args) if stream is None else self._caller.call(*args, stream=stream)

    def _own_heap(self) -> contextlib.AbstractContextManager[None]:
        allocator = self._allocator if context.world is None else context.world._bindings.get(self)
        return contextlib.nullcontext() if allocator is None else using_peer_heap(allocator)

    @property
    def params(self) -> list[KernelParam]:
        """Every parameter, outputs included."""
        return self._signature.kernel_params()

    @property
    def out_idx(self) -> list[int]:
        """The positions of the outputs among `params`, in the order they are returned."""
        return list(self._signature.result_indices)

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        """Something that times and checks this kernel, on inputs that it makes up."""
        from .._runtime._profiling._profiler import Profiler

        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Calls the kernel, or `func`, on made-up inputs."""
        return self.get_profiler().run_once(func)


class JITKernel(Kernel):
    """A compiled `PrimFunc`. The arguments are those of `tileweave.compile`."""

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str | None = None,
        target: object = None,
        target_host: object = None,
        verbose: bool | None = False,
        pass_configs: Mapping[Any, Any] | None = None,
        from_database: bool = False,
        compile_flags: str | Iterable[str] | None = None,
    ) -> None:
        self.execution_backend = resolve_backend(execution_backend)
        options = resolve_options(func, out_idx, target, pass_configs, compile_flags)
        self._program = program_for(recipe_for(func._function, options, func._arguments.items()))
        super().__init__(self._program.caller)
        self._caller.follows_addresses = func._follows_addresses
        self.prim_func = func
        self.target = options.target
        self.pass_configs = dict(pass_configs or {})
        # The autotuner sets these.
        self.config: dict[str, Any] | None = None
        self.latency: float | None = None
        self.ref_latency: float | None = None
        if verbose:
            print(f"tileweave: {self!r}\n{self._program.log}".rstrip(), file=sys.stderr)

    def __repr__(self) -> str:
        return f"<JITKernel {self._signature.name} for {self.target}>"

    @property
    def _compiler_log(self) -> str:
        """What NVRTC and ptxas said: registers, spills, serialised wgmma."""
        return self._program.log

    @property
    def torch_function(self) -> Callable[..., Any]:
        """The kernel itself."""
        return self

    adapter = torch_function

    def explain(self, **sizes: int) -> Report:
        """What the compiler made of each line, and why. Print it, or let a notebook show it. Needs no GPU.

        `sizes` are values for dynamic sizes and integer parameters, with which to count the work.
        """
        from .._build._report import Report

        return Report(self._program.recipe, self._program.log, sizes)

    def profile(self, *args: Any, blocks: int = 16, records: int = 65536) -> Profile:
        """Makes one call with an instrumented variant, and tells where each role works and waits.

        Args:
            args: Those of a call. What the call returns is the profile's `result`.
            blocks: How many blocks record, spread evenly over the grid.
            records: The room that each of them has, at 8 bytes a record.
        """
        from ._instrumented import Recording

        if len(args) != len(self._signature.inputs):
            self._caller.call(*args)  # It raises, in the words of a call.
        with self._own_heap():
            recording = Recording(self._program, blocks, records)
            recording.time(self, args, self._caller.fast_call, recording.caller.fast_call)
            result = recording.launch(args, recording.caller.fast_call)
        return recording.read(result)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The CUDA text, followed by the host source as a comment unless `kernel_only`."""
        source = self._program.artifact.source
        if kernel_only:
            return source
        return source + "\n" + "".join(f"// {line}\n" for line in self.get_host_source().splitlines())

    def get_host_source(self) -> str:
        """What a call does, as pseudo-code: the launcher interprets a plan, and no host code is generated."""
        return self._program.artifact.without_folders().host_source

    def show_source(self, which: str = "kernel") -> None:
        """Prints the "kernel" source, the "host" source or "both"."""
        sources = {"kernel": [self.get_kernel_source()], "host": [self.get_host_source()]}
        sources["both"] = sources["kernel"] + sources["host"]
        if which not in sources:
            raise ValueError(f'which must be "kernel", "host" or "both", but is {which!r}')
        print(*sources[which], sep="\n")

    def export_sources(self, kernel_path: FilePath | None = None, host_path: FilePath | None = None) -> None:
        """Writes the kernel source, the host source or both."""
        if kernel_path is None and host_path is None:
            raise ValueError("export_sources needs kernel_path, host_path or both")
        if kernel_path is not None:
            write_file(kernel_path, self._program.artifact.without_folders().source)
        if host_path is not None:
            write_file(host_path, self.get_host_source())

    def export_ptx(self, path: FilePath) -> None:
        """Writes the PTX, which is what the simulator runs."""
        write_file(path, self._program.exportable().ptx)

    def export_sass(self, path: FilePath) -> None:
        """Writes the machine code as text. Needs the CUDA toolkit's nvdisasm."""
        from .._build._disassembler import disassemble

        recipe = self._program.recipe.varied(target=Target("cuda", self.target.arch))
        artifact = recipe.make()[0] if self.target.simulated else self._program.artifact
        write_file(path, disassemble(artifact.cubin))

    def export_library(self, kernel_file: FilePath) -> None:
        """Writes a shared library that holds the kernel and its launcher. Needs no GPU and no host compiler.

        `tileweave.load` loads it, and so does tvm-ffi where tileweave is not installed: the function is `main`.
        """
        from .._runtime._library import write_library

        write_library(kernel_file, self.target.kind, self._caller.variants.to_bytes())

    def export_artifact(self, path: FilePath) -> None:
        """Writes the kernel as data, for `tw::Artifact::load` in C++ and for `tileweave.load`. Needs no GPU."""
        write_file(path, self._caller.variants.to_bytes())

    def get_tuner_result(self) -> dict[str, Any]:
        """The "latency", "config" and "ref_latency" that made the autotuner choose this kernel."""
        if self.latency is None:
            raise ValueError("this kernel was not chosen by the autotuner")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}


def load(path: FilePath, target: object = None) -> Kernel:
    """The kernel in a file from `export_library`, `export_artifact` or C++. Load only files that you trust.

    An artifact runs on `target`: "cuda", "sim" or "auto". A library runs on the one that it was exported for.
    """
    from .._runtime._library import artifact_in_library

    with open(path, "rb") as file:
        contents = file.read()
    if contents.startswith(_ARTIFACT_MAGIC):
        return Kernel(Caller(_core.StoredVariants(contents), resolve_target(target).simulated))
    if target is not None:
        raise ValueError(f"only an artifact takes a target, and {os.fspath(path)} is none")
    # The library's own launcher may be older than this one, and check less.
    stored = artifact_in_library(contents, os.fspath(path))
    if not stored.startswith(_ARTIFACT_MAGIC):
        raise ValueError(f"{os.fspath(path)} was not written by export_library")
    variants = _core.StoredVariants(stored)
    return Kernel(Caller(variants, simulated=not variants.first().cubin))
