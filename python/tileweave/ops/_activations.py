"""The activations that products end with, for kernels and for torch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tileweave.language as T


class Activation(NamedTuple):
    in_kernel: Callable[[Any], Any]
    in_torch: Callable[[Any], Any]


def _gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + T.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


ACTIVATIONS = {
    None: Activation(lambda x: x, lambda x: x),
    "relu": Activation(lambda x: T.if_then_else(x < 0, 0, x), torch.relu),  # T.max would drop a NaN.
    "gelu": Activation(lambda x: 0.5 * x * (1 + T.erf(x * math.sqrt(0.5))), torch.nn.functional.gelu),
    "gelu_tanh": Activation(_gelu_tanh, lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
    "silu": Activation(lambda x: x * T.sigmoid(x), torch.nn.functional.silu),
}


class Epilogue(NamedTuple):
    """What happens to each element of a finished product: the dtype of its bias, if any, and its activation."""

    bias: str | None = None
    activation: str | None = None

    def bias_type(self, columns: Any) -> Any:
        return T.Tensor((columns,), self.bias or "float32")

    def of(self, value: Any, bias: Any, column: Any) -> Any:
        return ACTIVATIONS[self.activation].in_kernel(value + T.float32(bias[column]) if self.bias else value)

    @T.macro
    def apply(self, acc: Any, bias: Any, column: Any) -> None:
        if self != Epilogue():
            for i, j in T.Parallel(*acc.shape):
                acc[i, j] = self.of(acc[i, j], bias, column + j)

    def in_torch(self, product: Any, bias: Any) -> Any:
        return ACTIVATIONS[self.activation].in_torch(product.add_(bias) if self.bias else product)
