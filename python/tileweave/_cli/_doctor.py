"""`tileweave doctor`. It imports neither torch nor tvm_ffi, since either may be what is missing."""

from __future__ import annotations

import argparse
import itertools
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

from .. import _core
from .._base import _simulation
from .._base._files import PACKAGE_FOLDER
from .._base._settings import setting
from .._base._target import resolve_target
from .._build import _cache, _nvshmem, _toolchain
from . import _cache_command
from ._driver_survey import Survey, survey

_DESCRIPTION = "Reports the driver, GPUs, libraries and cache, and what to install. Fails if kernels could not run."
_OLDEST_CAPABILITY = 80
_OLDEST_CUDA = 12


@dataclass(frozen=True)
class Finding:
    """An "absent" thing is one that tileweave can do without."""

    subject: str
    state: Literal["ok", "absent", "PROBLEM"]
    text: str
    remedy: str = ""


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    commands.add_parser("doctor", help=_DESCRIPTION, description=_DESCRIPTION)


def _driver(machine: Survey) -> Finding:
    if machine.failure:
        remedy = "check that nvidia-smi works and that no stub of libcuda is on the library path; reboot after upgrades"
        return Finding("driver", "PROBLEM", machine.failure, remedy)
    remedy = "install NVIDIA's driver, 525 or later; give a container the GPUs, as with `docker run --gpus all`"
    if machine.version is None:
        return Finding("driver", "absent", "no libcuda.so.1, so kernels run on the simulator", remedy)
    text = "CUDA {}.{}".format(*machine.version)
    if machine.version[0] < _OLDEST_CUDA:
        return Finding("driver", "PROBLEM", f"{text} is too old", remedy)
    return Finding("driver", "ok", text)


def _gpus(machine: Survey) -> Iterator[Finding]:
    if not machine.gpus:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        remedy = "" if hidden is None or machine.version is None else f"CUDA_VISIBLE_DEVICES is {hidden!r}; unset it"
        yield Finding("GPUs", "absent", "none", remedy)
    for index, gpu in enumerate(machine.gpus):
        text = f"{gpu.name}, sm_{gpu.capability}, {gpu.multiprocessors} SMs, {gpu.memory_bytes / 2**30:.0f} GiB"
        if gpu.capability >= _OLDEST_CAPABILITY:
            yield Finding(f"GPU {index}", "ok", text)
        else:
            remedy = f"kernels need sm_{_OLDEST_CAPABILITY} or later; hide this GPU with CUDA_VISIBLE_DEVICES"
            yield Finding(f"GPU {index}", "PROBLEM", text, remedy)


def _unlinked(peers: list[tuple[int, ...]]) -> str:
    pairs = itertools.combinations(range(len(peers)), 2)
    return ", ".join(f"{a} and {b}" for a, b in pairs if b not in peers[a] or a not in peers[b])


def _links(machine: Survey) -> Iterator[Finding]:
    count = len(machine.gpus)
    if count < 2:
        yield Finding("peer access", "absent", "it takes two GPUs; ranks can share one, or be simulated")
        return
    choose = (
        "`nvidia-smi topo -p2p r` shows the links; choose linked GPUs with CUDA_VISIBLE_DEVICES, or install NVSHMEM"
    )
    signal = "tileweave.ops needs none; kernels must signal with stores, and those with remote atomics are refused"
    for subject, peers, remedy in (
        ("peer access", [gpu.peers for gpu in machine.gpus], choose),
        ("peer atomics", [gpu.atomic_peers for gpu in machine.gpus], signal),
    ):
        if apart := _unlinked(peers):
            yield Finding(subject, "absent", f"none between GPUs {apart}", remedy)
        else:
            yield Finding(subject, "ok", f"among all {count} GPUs")


def _architectures(machine: Survey) -> list[str]:
    """Those that kernels will be compiled for."""
    found = {f"sm_{gpu.capability}" for gpu in machine.gpus if gpu.capability >= _OLDEST_CAPABILITY}
    return sorted(found) or [resolve_target({"kind": "sim"}).arch]


def _cuda_major(machine: Survey) -> int:
    return 12 if machine.version is not None and machine.version[0] <= 12 else 13


def _nvrtc(machine: Survey) -> Finding:
    remedy = f'pip install "tileweave[cu{_cuda_major(machine)}]"'
    _toolchain.prepare()
    try:
        version, path = _core.nvrtc_version_and_path()
    except RuntimeError:
        return Finding("NVRTC", "PROBLEM", "not found, so nothing can be compiled", remedy)
    text = f"{version // 100}.{version % 100} at {path}"
    if machine.gpus and version // 100 > _cuda_major(machine):
        return Finding("NVRTC", "PROBLEM", f"{text} makes code that is too new for the driver", remedy)
    for arch in _architectures(machine):
        try:
            _compile_an_empty_kernel(arch)
        except RuntimeError as error:
            return Finding("NVRTC", "PROBLEM", f"{text} does not work for {arch}: {_first_error(error)}", remedy)
    return Finding("NVRTC", "ok", f"{text}, for {' and '.join(_architectures(machine))}")


def _nvshmem_library(machine: Survey) -> Finding:
    """Linking also takes nvJitLink and CCCL's headers, which NVSHMEM's own wheel does not bring."""
    try:
        installation = _nvshmem.find()
    except RuntimeError as error:
        return Finding("NVSHMEM", "absent", "needed only for several hosts, or GPUs without peer access", str(error))
    text = f"{installation.version} at {installation.folder}"
    try:
        for arch in _architectures(machine):
            _compile_an_empty_kernel(arch, shmem_library=True, nvshmem=installation)
    except (RuntimeError, ValueError) as error:
        remedy = 'pip install "tileweave[nvshmem]"'
        return Finding("NVSHMEM", "absent", f"{text} cannot be linked: {_first_error(error)}", remedy)
    return Finding("NVSHMEM", "ok", text)


def _compile_an_empty_kernel(arch: str, **changes: object) -> None:
    from .. import language
    from .._build._options import resolve_options
    from .._build._recipe import recipe_for

    def empty() -> None:
        with language.Kernel(1):
            pass

    func = language.prim_func(empty)
    recipe = recipe_for(func._function, resolve_options(func, None, f"cuda -arch={arch}", None, None))
    _core.compile(func._function, recipe.varied(**changes).core_options())


def _first_error(error: Exception) -> str:
    """The first error message in a compiler's log."""
    lines = str(error).splitlines() or [type(error).__name__]
    return next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[0])


def _package(name: str, use: str, required: bool) -> Finding:
    try:
        return Finding(name, "ok", metadata.version(name))
    except metadata.PackageNotFoundError:
        return Finding(name, "PROBLEM" if required else "absent", f"needed {use}", f"pip install {name}")


def _disk_cache() -> Finding:
    try:
        summary = _cache_command.summary()
        nearest = os.path.abspath(_cache.folder())
        while not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        tempfile.TemporaryFile(dir=nearest).close()
    except ValueError as error:
        return Finding("cache", "PROBLEM", str(error))
    except OSError as error:
        text = f"cannot use {_cache.folder()} ({error.strerror}), so every process compiles afresh"
        return Finding("cache", "absent", text, "set TILEWEAVE_CACHE_DIR to a folder that you can write")
    return Finding("cache", "ok", summary)


def _bad_settings() -> Iterator[Finding]:
    from .._build._options import resolve_backend

    checks: dict[str, Callable[[], object]] = {
        "TILEWEAVE_DEFAULT_TARGET": lambda: resolve_target(setting("DEFAULT_TARGET") or "sim"),
        "TILEWEAVE_EXECUTION_BACKEND": lambda: resolve_backend(None),
        "the TILEWEAVE_SIM_ variable": _simulation.current,
    }
    for variable, check in checks.items():
        try:
            check()
        except (TypeError, ValueError) as error:
            yield Finding("settings", "PROBLEM", str(error), f"correct or unset {variable}")


def examine() -> Iterator[Finding]:
    machine = survey()
    yield Finding("tileweave", "ok", f"{_core.version} at {PACKAGE_FOLDER}, on Python {platform.python_version()}")
    yield _driver(machine)
    yield from _gpus(machine)
    yield from _links(machine)
    yield _nvrtc(machine)
    yield _nvshmem_library(machine)
    yield _package("apache-tvm-ffi", "to call kernels", required=True)
    yield _package("torch", "for ranks, operators and timing; the simulator also takes NumPy arrays", required=False)
    yield _disk_cache()
    yield from _bad_settings()


def main() -> int:
    healthy = True
    for finding in examine():
        print(f"{finding.subject:<15} {finding.state:<8} {finding.text}", flush=True)
        if finding.remedy:
            print(f"{'':<24} -> {finding.remedy}")
        healthy &= finding.state != "PROBLEM"
    return 0 if healthy else 1
