"""The Triton contestants and their configurations. Triton itself is imported only when one of them is built."""

import importlib
from dataclasses import dataclass, field


@dataclass
class Tunable:
    """A function of this package that takes operands and a configuration, and returns a `Launch`."""

    path: str
    names: str
    settings: list
    keywords: dict = field(default_factory=dict)

    @property
    def configs(self):
        return [dict(zip(self.names.split(), values, strict=True)) for values in self.settings]

    def launch(self, operands, config):
        module, function = self.path.split(".")
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(*operands, **self.keywords, **config)


def _gemm_settings(depth):
    return [
        (128, 256, depth, 4, 8, True),
        (128, 256, depth, 4, 8, False),
        (128, 256, depth, 3, 8, True),
        (128, 128, depth, 3, 4, False),
        (256, 128, depth, 4, 8, True),
        (128, 128, depth, 5, 4, True),
    ]


_GEMM_NAMES = "block_m block_n block_k stages warps persistent"
GEMM = Tunable("products.gemm", _GEMM_NAMES, _gemm_settings(64))
GEMM_FP8 = Tunable("products.gemm", _GEMM_NAMES, _gemm_settings(128), {"b_is_transposed": True})
GEMM_BLOCK_SCALED = Tunable(
    "products.block_scaled", "block_m stages warps", [(128, 4, 8), (64, 4, 4), (128, 3, 8), (64, 3, 4)]
)


def attention(causal):
    settings = [(128, 128, 3, 8), (128, 64, 2, 8), (64, 64, 3, 4), (128, 64, 4, 8), (128, 128, 2, 8), (64, 64, 2, 4)]
    return Tunable("flash.attention", "block_m block_n stages warps", settings, {"causal": causal})


_WHOLE_ROWS = "rows warps", [(1, 4), (1, 8), (2, 8), (1, 16), (2, 4), (4, 8)]
SOFTMAX = Tunable("streams.softmax", *_WHOLE_ROWS)
RMS_NORM = Tunable("streams.rms_norm", *_WHOLE_ROWS)
LAYER_NORM = Tunable("streams.layer_norm", *_WHOLE_ROWS)
ADD = Tunable("streams.add", "block warps", [(1024, 4), (2048, 8), (4096, 8), (2048, 4)])
FP8_CAST = Tunable("streams.fp8_cast", "groups warps", [(32, 4), (16, 4), (32, 8), (64, 8)])
GEMV = Tunable("streams.gemv", "rows block warps", [(4, 1024, 4), (2, 2048, 8), (8, 512, 4), (1, 4096, 4)])
