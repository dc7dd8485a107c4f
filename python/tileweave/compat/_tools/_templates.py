"""carver's templates: each describes a computation, and recommends tiles for it."""

from __future__ import annotations

import abc
from dataclasses import asdict, dataclass
from typing import Any

from ... import _core
from ... import language as T
from . import _equivalents
from ._arch import CUDA
from ._tilings import Hint, Product, product_hints, streaming_hints

__all__ = [
    "BaseTemplate",
    "ConvTemplate",
    "ElementwiseTemplate",
    "FlashAttentionTemplate",
    "GEMVTemplate",
    "GeneralReductionTemplate",
    "MatmulTemplate",
]


@dataclass
class BaseTemplate(abc.ABC):
    def __post_init__(self) -> None:
        self._arch: CUDA | None = None
        for name, value in asdict(self).items():
            sizes = [] if isinstance(value, str | bool) else value if isinstance(value, list | tuple) else [value]
            least = 0 if name == "P" else 1  # Padding.
            if not all(isinstance(size, int) and size >= least for size in sizes):
                raise ValueError(f"the `{name}` of {type(self).__name__} cannot be {value!r}")

    @property
    def arch(self) -> CUDA:
        return self._arch or CUDA()

    def has_arch(self) -> bool:
        return self._arch is not None

    def with_arch(self, arch: CUDA) -> BaseTemplate:
        self._arch = arch
        return self

    def params_as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def get_hardware_aware_configs(self, arch: CUDA | None = None, topk: int = 10) -> list[Hint]:
        return self._hints((arch or self.arch).record)[:topk]

    def recommend_hints(self, topk: int = 10) -> list[Hint]:
        """The `topk` most promising tilings, best first."""
        return self.get_hardware_aware_configs(topk=topk)

    @abc.abstractmethod
    def equivalent_function(self) -> Any:
        """A plain kernel that computes it. The result is the last parameter."""

    @abc.abstractmethod
    def _hints(self, gpu: _core.Architecture) -> list[Hint]: ...


@dataclass
class MatmulTemplate(BaseTemplate):
    M: int
    N: int
    K: int
    trans_A: bool = False
    trans_B: bool = True
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float16"
    with_bias: bool = False

    def equivalent_function(self) -> Any:
        a_order, b_order = (-1 if self.trans_A else 1), (-1 if self.trans_B else 1)
        return _equivalents.sum_of_products(
            self,
            ((self.M, self.K)[::a_order], (self.K, self.N)[::b_order], (self.M, self.N)),
            (self.K,),
            lambda a, b, i, j, k: (a[(i, k)[::a_order]], b[(k, j)[::b_order]]),
        )

    def _hints(self, gpu: _core.Architecture) -> list[Hint]:
        return product_hints(gpu, Product(self.M, self.N, self.K, self.in_dtype))


@dataclass
class GEMVTemplate(BaseTemplate):
    N: int
    K: int
    trans_B: bool = True
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float16"
    with_bias: bool = False

    def equivalent_function(self) -> Any:
        return MatmulTemplate(M=1, **asdict(self)).equivalent_function()

    def _hints(self, gpu: _core.Architecture) -> list[Hint]:
        order = 1 if self.trans_B else -1
        return streaming_hints(gpu, "SR"[::order], (self.N, self.K)[::order], self.in_dtype)


@dataclass
class ConvTemplate(BaseTemplate):
    """An N x H x W x C image, and F square filters of side K, with stride S, dilation D and padding P."""

    N: int
    C: int
    H: int
    W: int
    F: int
    K: int
    S: int
    D: int
    P: int
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float16"
    with_bias: bool = False

    def _outputs(self, extent: int) -> int:
        return (extent + 2 * self.P - self.D * (self.K - 1) - 1) // self.S + 1

    def equivalent_function(self) -> Any:
        def factors(image: Any, filters: Any, n: Any, y: Any, x: Any, f: Any, *window: Any) -> tuple[Any, Any]:
            row, column = (at * self.S + tap * self.D - self.P for at, tap in zip((y, x), window, strict=False))
            pixel = image[n, T.max(row, 0), T.max(column, 0), window[2]]
            return T.if_then_else(T.And(row >= 0, column >= 0), pixel, 0), filters[(*window, f)]

        window, result = (self.K, self.K, self.C), (self.N, self._outputs(self.H), self._outputs(self.W), self.F)
        shapes = (self.N, self.H, self.W, self.C), (*window, self.F), result
        return _equivalents.sum_of_products(self, shapes, window, factors)

    def _hints(self, gpu: _core.Architecture) -> list[Hint]:
        pixels = self.N * self._outputs(self.H) * self._outputs(self.W)
        return product_hints(gpu, Product(pixels, self.F, self.K * self.K * self.C, self.in_dtype))


@dataclass
class GeneralReductionTemplate(BaseTemplate):
    """The sum over the axes that have an R in `structure`. The others have an S."""

    structure: str
    shape: list[int]
    dtype: str = "float16"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.structure = self.structure.upper()
        if len(self.structure) != len(self.shape) or not set(self.structure) <= {"S", "R"}:
            raise ValueError(f"the structure needs an S or an R for each axis of {self.shape}, not {self.structure!r}")

    def equivalent_function(self) -> Any:
        return _equivalents.partial_sum(self.structure, self.shape, self.dtype)

    def _hints(self, gpu: _core.Architecture) -> list[Hint]:
        return streaming_hints(gpu, self.structure, self.shape, self.dtype)


@dataclass
class ElementwiseTemplate(BaseTemplate):
    """Adds one to each element, which stands for any such work."""

    shape: list[int]
    dtype: str = "float16"

    def equivalent_function(self) -> Any:
        return _equivalents.partial_sum("S" * len(self.shape), self.shape, self.dtype, start=1)

    def _hints(self, gpu: _core.Architecture) -> list[Hint]:
        return streaming_hints(gpu, "S" * len(self.shape), self.shape, self.dtype)


@dataclass
class FlashAttentionTemplate(BaseTemplate):
    """A hint's block is of queries by keys."""

    batch_size: int = 1
    num_heads: int = 1
    head_dim: int = 1
    seq_length: int = 1
    seq_kv_length: int = 1
    is_causal: bool = False
    in_dtype: str = "float16"
    out_dtype: str = "float16"
    accum_dtype: str = "float16"

    def equivalent_function(self) -> Any:
        return _equivalents.attention(self)

    def _hints(self, gpu: _core.Architecture) -> list[Hint]:
        heads, width = self.batch_size * self.num_heads, self.head_dim
        return product_hints(gpu, Product(self.seq_length, self.seq_kv_length, width, self.in_dtype, heads, width))
