"""Finds NVSHMEM, and gives the compiler what it links a kernel with. Nothing here runs until a heap needs NVSHMEM."""

from __future__ import annotations

import functools
import glob
import os
import re
import sys
from dataclasses import dataclass

from . import _cache, _toolchain
from .. import _core
from .._errors import CompileError

_HOST_LIBRARY = "lib/libnvshmem_host.so.3"
_DEVICE_LIBRARY = "lib/libnvshmem_device.a"
_VERSION_HEADER = "include/*/nvshmem_version.h"  # Its folder differs between releases.
_ADVICE = 'install it and what it needs with `pip install "tileweave[nvshmem]"`'


@dataclass(frozen=True)
class Installation:
    """Its `repr` goes into the cache keys of the kernels that are linked with it."""

    folder: str
    version: str
    device_bytes: int  # Builds of one version differ, for example in their CUDA.
    drives_network: bool = False  # Whether kernels talk to the network card themselves, which only linked ones can.

    @property
    def host_library(self) -> str:
        return os.path.join(self.folder, _HOST_LIBRARY)

    def add_to(self, options: _core.CompileOptions) -> None:
        options.link_with(_bridge(self, options.arch), os.path.join(self.folder, _DEVICE_LIBRARY))
        if not self.drives_network:
            options.nvshmem_headers = os.path.join(self.folder, "include")


def _drives_network() -> bool:
    settings = (os.environ.get(name, "0") for name in ("NVSHMEM_IB_ENABLE_IBGDA", "NVSHMEM_GPUNETIO_ENABLE_GDAKI"))
    return any(not setting.lower().startswith(("0", "n", "f")) for setting in settings)


def find() -> Installation:
    """The one under NVSHMEM_HOME if that is set, and else NVIDIA's wheel. Raises RuntimeError if there is none."""
    home = os.environ.get("NVSHMEM_HOME")
    for folder in [home] if home else [os.path.join(entry, "nvidia", "nvshmem") for entry in sys.path if entry]:
        paths = [os.path.join(folder, name) for name in (_HOST_LIBRARY, _DEVICE_LIBRARY)]
        headers = sorted(glob.glob(_VERSION_HEADER, root_dir=folder))
        if headers and all(map(os.path.isfile, paths)):
            with open(os.path.join(folder, headers[0]), encoding="utf-8") as header:
                numbers = re.findall(r"NVSHMEM_VENDOR_(?:MAJOR|MINOR|PATCH)_VERSION\s+(\d+)", header.read())
            return Installation(folder, ".".join(numbers), os.path.getsize(paths[1]), _drives_network())
    where = f" under NVSHMEM_HOME ({home}); unset that, and" if home else ";"
    raise RuntimeError(f"NVSHMEM 3 was not found{where} {_ADVICE}")


def _compile_bridge(installation: Installation, arch: str) -> bytes:
    try:
        return _core.compile_nvshmem_bridge(arch, os.path.join(installation.folder, "include"))
    except CompileError as error:
        raise RuntimeError(
            f"the headers of NVSHMEM {installation.version} do not compile; {_ADVICE}\n{error}"
        ) from None


@functools.cache
def _bridge(installation: Installation, arch: str) -> bytes:
    """It takes seconds to compile, so it is cached like a kernel."""
    key = _cache.make_key("NVSHMEM bridge", _toolchain.identity(), installation, arch)
    if not _cache.is_cache_enabled():
        return _compile_bridge(installation, arch)
    with _cache.exclusively(key):
        cubin = _cache.read(key)
        if cubin is None:
            cubin = _compile_bridge(installation, arch)
            _cache.write(key, cubin)
        return cubin
