"""Lets simulated kernels follow addresses. The simulator refuses memory that it has not been told of, so it is told of
the torch tensors that a call's addresses point into."""

from __future__ import annotations

import bisect
import collections
import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import _core
from .._base._arrays import is_array
from ._ffi import ffi
from ._signature import Signature

_users: collections.Counter[int] = collections.Counter()
_lock = threading.Lock()


def following_addresses(launch: Callable[..., Any], signature: Signature) -> Callable[..., Any]:
    """`launch`, with the memory exposed that its pointers and tables of addresses point into."""
    positions = [i for i, entry in enumerate(signature.inputs) if entry.dtype in ("handle", "int64", "uint64")]

    def launch_with_memory(*args: Any) -> Any:
        storages = _storages_at(sorted(address for i in positions for address in _addresses_in(args[i])))
        with _lock:
            for base, storage in storages.items():
                _users[base] += 1
                _core.expose_to_simulator("a tensor reached by its address", base, storage.nbytes())
        try:
            return launch(*args)
        finally:
            with _lock:
                for base in storages:
                    _users[base] -= 1
                    if not _users[base]:
                        del _users[base]
                        _core.withdraw_from_simulator(base)

    return launch_with_memory


def _addresses_in(argument: Any) -> Iterator[int]:
    import numpy

    if isinstance(argument, int):
        yield argument
    elif is_array(argument) and str((table := ffi().from_dlpack(argument)).dtype).endswith("int64"):
        yield from numpy.from_dlpack(table).flatten().tolist()


def _storages_at(addresses: Sequence[int]) -> dict[int, Any]:
    """By their first address, the living torch storages that hold one of the sorted `addresses`."""
    torch = sys.modules.get("torch")
    if torch is None or not addresses:
        return {}
    storages = {}
    for candidate in gc.get_objects():
        if type(candidate) not in (torch.Tensor, torch.nn.Parameter):
            continue
        if not candidate.is_cpu or candidate.layout is not torch.strided:
            continue
        with contextlib.suppress(RuntimeError):  # The wrappers that torch's transforms leave behind have no memory.
            storage = candidate.untyped_storage()
            base = storage.data_ptr()
            if bisect.bisect_left(addresses, base) < bisect.bisect_left(addresses, base + storage.nbytes()):
                storages[base] = storage
    return storages
