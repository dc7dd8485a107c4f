"""TileScale's host calls."""

from __future__ import annotations

from ._listing import Modules, names_in

_TILESCALE = "tileweave.compat._tilescale"
_DISTRIBUTED = {"*": _TILESCALE}
_SHARED_MEMORY = {
    **_DISTRIBUTED,
    "_supports_multicast": f"{_TILESCALE}._gpus:supports_multicast",
    "_supports_vmm_fabric": f"{_TILESCALE}._gpus:supports_fabric_memory",
    "_create_tensor": f"{_TILESCALE}:create_tensor",
}
_ALLOCATOR = names_in(_TILESCALE, "BaseAllocator get_allocator")

MODULES: Modules = {
    "pynvshmem": {"*": "tileweave.compat._tilescale._pynvshmem"},
    "tilelang.distributed": _SHARED_MEMORY,
    "tilelang.distributed.allocator": _DISTRIBUTED,
    "tilelang.distributed.bench": _DISTRIBUTED,
    "tilelang.distributed.host": _DISTRIBUTED,
    "tilelang.distributed.shared_memory": _SHARED_MEMORY,
    "tilelang.distributed.tensor": _DISTRIBUTED,
    "tilelang.distributed.topology": _DISTRIBUTED,
    "tilelang.distributed.utils": _DISTRIBUTED,
    "tilelang.utils.allocator": _ALLOCATOR,
}
