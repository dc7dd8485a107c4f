"""What the kernels that reduce over ranks have in common: how values combine, and what becomes of a finished tile."""

from typing import Any, NamedTuple

import torch

import tileweave.language as T

from ._activations import Epilogue
from ._call import FLOATS
from ._compiled import name_of

SUMMABLE = *FLOATS, torch.float64, torch.int32, torch.int64
OPS = "sum", "max", "min"


def sum_type(dtype: Any) -> str:
    return "float32" if dtype in FLOATS else name_of(dtype)


class Summation(NamedTuple):
    """A reduction by `op`. With a `norm_width`, a tile is one row, which gets its residual and an RMS norm."""

    dtype: Any
    op: str = "sum"
    epilogue: Epilogue = Epilogue()
    norm_width: int = 0

    def vector_type(self, columns: Any) -> Any:
        """Of the bias, or of the norm's weight."""
        return T.Tensor((columns,), name_of(self.dtype)) if self.norm_width else self.epilogue.bias_type(columns)

    @T.macro
    def start(self, length: int) -> Any:
        total = T.alloc_fragment((length,), sum_type(self.dtype))
        if self.op == "sum":
            T.clear(total)
        elif self.dtype.is_floating_point:
            T.fill(total, T.infinity(total.dtype) if self.op == "min" else -T.infinity(total.dtype))
        else:
            T.fill(total, T.max_value(total.dtype) if self.op == "min" else T.min_value(total.dtype))
        return total

    def combined(self, total: Any, term: Any) -> Any:
        term = term.astype(total.dtype)
        if self.op == "sum":
            return total + term
        wins = term > total if self.op == "max" else term < total
        return T.if_then_else(wins | (term != term), term, total)  # A NaN wins, as in torch.


class Results(NamedTuple):
    """Inside a kernel: the flat tensors that finished tiles go to, and the operands of their last step."""

    summation: Summation
    result: Any
    vector: Any
    residual: Any
    stream: Any  # The sum with its residual.
    eps: Any

    @T.macro
    def finish(self, tile: Any, first: Any) -> None:
        length, epilogue = tile.shape[0], self.summation.epilogue
        if self.summation.norm_width:
            self._normalize(tile, first)
        elif epilogue != Epilogue():
            for i in T.Parallel(length):
                tile[i] = epilogue.of(
                    T.float32(tile[i]), self.vector, T.int32(first + i) % T.max(self.vector.shape[0], 1)
                )
        T.copy(tile, self.result[first])

    @T.macro
    def _normalize(self, row: Any, first: Any) -> None:
        width = row.shape[0]
        squares, total = T.alloc_fragment((width,), "float32"), T.alloc_fragment((1,), "float32")
        for i in T.Parallel(width):
            row[i] = T.float32(row[i]) + T.float32(self.residual[first + i])
            squares[i] = T.float32(row[i]) * T.float32(row[i])
        T.copy(row, self.stream[first])
        T.reduce_sum(squares, total, dim=0)
        for i in T.Parallel(width):
            row[i] = T.float32(row[i]) * T.rsqrt(total[0] / width + self.eps) * T.float32(self.vector[i])
