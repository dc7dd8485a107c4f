"""The ways to compile a `PrimFunc`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .._base._settings import logger, usable_cores
from .._base._target import rank_default, resolve_target
from .._build import _toolchain
from .._build._options import resolve_options
from .._build._pass_configs import split_flags
from .._build._recipe import recipe_for
from .._runtime._signature import KernelParam, Signature
from ._kernel import JITKernel

if TYPE_CHECKING:
    from ..language import PrimFunc

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def compile(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: object = None,
    target_host: object = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Iterable[str] | None = None,
    *,
    compile_once: bool = False,
    compile_group: object = None,
    compile_root: int = 0,
) -> JITKernel:
    """Compiles `func`, or finds it in the cache. Needs no GPU.

    Args:
        out_idx: The positions of the tensors that a call allocates and returns; negative ones count from the end.
        execution_backend: "auto", "tvm_ffi", "nvrtc", "cython", "ctypes" or "dlpack". All lead to one runtime.
        target: "cuda" or "sim", with an optional " -arch=sm_80". "auto" is the local GPU, or else the simulator.
        target_host: Unused, since no host code is generated.
        verbose: Prints the CUDA compiler's account of registers and spills.
        pass_configs: Values for `PassConfigKey`s.
        compile_flags: Options for the CUDA compiler, as nvcc spells them.
        compile_once: Unused, like `compile_group` and `compile_root`: ranks that share a cache compile once anyway.
    """
    return JITKernel(
        func, out_idx, execution_backend, target, target_host, verbose, pass_configs, compile_flags=compile_flags
    )


def par_compile(
    funcs: Iterable[PrimFunc],
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: object = None,
    target_host: object = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Iterable[str] | None = None,
    num_workers: int | None = None,
    ignore_error: bool = False,
    executor: str = "thread",
) -> list[JITKernel | None]:
    """`compile` for each of `funcs`, on all cores. With `ignore_error`, one that fails is logged and gives None.

    `executor` is "thread" or "process". Both use threads, since a compile does not hold Python's lock.
    """
    if executor not in ("thread", "process"):
        raise ValueError(f'executor must be "thread" or "process", but is {executor!r}')
    flags = split_flags(compile_flags)
    target = resolve_target(target)  # Each thread has a current GPU of its own.

    def compile_one(func: PrimFunc) -> JITKernel:
        return compile(func, out_idx, execution_backend, target, target_host, verbose, pass_configs, flags)

    return map_in_parallel(compile_one, funcs, num_workers, ignore_error)


def map_in_parallel(
    work: Callable[[_Item], _Result], items: Iterable[_Item], num_workers: int | None, ignore_error: bool
) -> list[_Result | None]:
    from concurrent.futures import ThreadPoolExecutor

    default_target = rank_default.target

    def attempt(item: _Item) -> _Result | None:
        rank_default.target = default_target
        try:
            return work(item)
        except Exception as error:
            if not ignore_error:
                raise
            logger.warning("tileweave: skipped a kernel that does not compile: %s", error)
            return None

    if num_workers is not None and num_workers < 1:
        raise ValueError(f"num_workers must be positive, but is {num_workers}")
    with ThreadPoolExecutor(num_workers or usable_cores(), "tileweave-compile") as pool:
        return list(pool.map(attempt, items))


@dataclass(frozen=True)
class PassRecord:
    """One pass of the compiler: how long it took and, if asked for, the IR that it left."""

    name: str
    seconds: float
    ir: str


@dataclass(frozen=True)
class Lowered:
    """A function as CUDA text, and the passes that made it."""

    kernel_source: str
    params: list[KernelParam]
    passes: list[PassRecord]


def lower(
    func: PrimFunc,
    target: object = "auto",
    target_host: object = None,
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
    *,
    pass_configs: Mapping[Any, Any] | None = None,
    dump_ir: bool = False,
) -> Lowered:
    """Runs tileweave's own passes on `func`, never from the cache, and times each.

    `dump_ir` also keeps the IR after each pass. `enable_device_compile` goes on to run the CUDA compiler. The other
    positional options have no effect.
    """
    recipe = recipe_for(func._function, resolve_options(func, None, target, pass_configs, None))
    passes: list[PassRecord] = []
    options = recipe.core_options()
    options.observer = lambda name, seconds, ir: passes.append(PassRecord(name, seconds, ir))
    options.dump_ir = dump_ir
    _toolchain.prepare()
    artifact = (
        _core.compile(func._function, options)[0] if enable_device_compile else _core.lower(func._function, options)
    )
    signature = Signature(_core.signature(artifact, recipe.options.target.simulated))
    return Lowered(artifact.source, signature.kernel_params(), passes)
