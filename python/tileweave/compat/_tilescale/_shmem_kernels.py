"""The SHMEM calls of the host that a stream cannot make by itself: additions, and all that goes through NVSHMEM."""

# No `from __future__ import annotations`: a kernel's annotations are evaluated.

from typing import Any

from ... import language as T
from ..._jit._function import jit

_BYTES_PER_BLOCK = 1 << 16


@jit
def transfer(puts: bool) -> Any:
    n = T.dynamic("n", "int64")
    move = T.putmem_block if puts else T.getmem_block

    @T.prim_func
    def host_transfer(dest: T.Tensor((n,), "uint8"), source: T.Tensor((n,), "uint8"), pe: T.int32) -> None:  # type: ignore[valid-type]
        with T.Kernel(T.ceildiv(n, _BYTES_PER_BLOCK), threads=256) as block:
            start = T.int64(block) * _BYTES_PER_BLOCK
            move(T.address_of(dest[start]), T.address_of(source[start]), _BYTES_PER_BLOCK, pe)

    return host_transfer


@jit
def update(dtype: str, operation: int) -> Any:
    """Stores to an "int32", or signals through an "int64"."""

    @T.prim_func
    def host_update(word: T.Tensor((1,), dtype), value: T.int64, pe: T.int32) -> None:  # type: ignore[valid-type]
        with T.Kernel(1, threads=1):
            if dtype == "int32":
                T.int_p(T.address_of(word), value, pe)
            else:
                T.signal_op(T.address_of(word), value, operation, pe)

    return host_update
