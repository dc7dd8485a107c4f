"""Runs one function on many ranks whose kernels read, write and signal each other's memory."""

from __future__ import annotations

from ._allocation import get_allocator, tensor
from ._allocator import Allocator
from ._group import RankError
from ._multicast import multicast_tensor_at
from ._rendezvous import init
from ._run import run
from ._streams import copy, set_signal, wait_eq
from ._world import World

__all__ = [
    "Allocator",
    "RankError",
    "World",
    "copy",
    "get_allocator",
    "init",
    "multicast_tensor_at",
    "run",
    "set_signal",
    "tensor",
    "wait_eq",
]
