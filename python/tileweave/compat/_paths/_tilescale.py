"""TileScale's host calls."""

from __future__ import annotations

from ._listing import Modules, names_in

_TILESCALE = "tileweave.compat._tilescale"
_DISTRIBUTED = {"*": _TILESCALE}
_ALLOCATOR = names_in(_TILESCALE, "BaseAllocator", "get_allocator")

MODULES: Modules = {
    "pynvshmem": {"*": "tileweave.compat._pynvshmem"},
    "tilelang.distributed": _DISTRIBUTED,
    "tilelang.distributed.allocator": _DISTRIBUTED,
    "tilelang.distributed.bench": _DISTRIBUTED,
    "tilelang.distributed.host": _DISTRIBUTED,
    "tilelang.distributed.tensor": _DISTRIBUTED,
    "tilelang.distributed.topology": _DISTRIBUTED,
    "tilelang.distributed.utils": _DISTRIBUTED,
    "tilelang.utils.allocator": _ALLOCATOR,
}
