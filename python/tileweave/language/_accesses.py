"""What one thread asks of memory with one instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import Cache, Scope
from ._math import named
from ._tracer import builder
from ._values import Expr, choice, node, operand, optional_node

__all__ = [
    "ldg32",
    "ldg64",
    "ldg128",
    "ldg256",
    "lds32",
    "lds64",
    "lds128",
    "prefetch_l1",
    "prefetch_l2",
    "prefetchu_l1",
    "stg32",
    "stg64",
    "stg128",
    "stg256",
    "sts32",
    "sts64",
    "sts128",
]

_L2_POLICIES = {None: Cache.L2, "evict_normal": Cache.L2_EVICT_NORMAL, "evict_last": Cache.L2_EVICT_LAST}


def _load(scope: Scope, bits: int) -> Callable[..., Expr]:
    def load(src: Any, pred: Any = None) -> Expr:
        return Expr(builder().load_wide(operand(src), scope, bits, optional_node(pred)))

    memory = scope.name.lower()
    doc = f"The aligned {bits} bits of {memory} memory that start at `src`, as uint32s. Zero where `pred` is false."
    return named(load, f"ld{memory[0]}{bits}", doc)


def _store(scope: Scope, bits: int) -> Callable[..., None]:
    def store(dst: Any, value: Any, pred: Any = None) -> None:
        builder().store_wide(operand(dst), node(value), scope, bits, optional_node(pred))

    memory = scope.name.lower()
    doc = f"Stores the {bits} bits of `value` in {memory} memory from the aligned `dst` on, unless `pred` is false."
    return named(store, f"st{memory[0]}{bits}", doc)


ldg32, ldg64, ldg128, ldg256 = (_load(Scope.GLOBAL, bits) for bits in (32, 64, 128, 256))
stg32, stg64, stg128, stg256 = (_store(Scope.GLOBAL, bits) for bits in (32, 64, 128, 256))
lds32, lds64, lds128 = (_load(Scope.SHARED, bits) for bits in (32, 64, 128))
sts32, sts64, sts128 = (_store(Scope.SHARED, bits) for bits in (32, 64, 128))


def prefetch_l1(addr: Any) -> None:
    """Asks for the cache line of the element `addr` in L1."""
    builder().prefetch(operand(addr), Cache.L1)


def prefetch_l2(addr: Any, eviction_policy: str | None = None) -> None:
    """Asks for the cache line of the element `addr` in L2, perhaps as "evict_normal" or "evict_last"."""
    builder().prefetch(operand(addr), choice("eviction_policy", eviction_policy, _L2_POLICIES))


def prefetchu_l1(addr: Any) -> None:
    """Asks for the cache line of the element `addr` in the uniform cache."""
    builder().prefetch(operand(addr), Cache.UNIFORM_L1)
