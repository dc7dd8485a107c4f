"""One row of the benchmark, and what its descriptions share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

TERA, GIGA = 1e12, 1e9
LARGEST_COPY = 384 << 20  # On an H100, one copy of 512 MiB is a fifth slower, which would flatter everyone else.


def unchanged(value):
    return value


@dataclass
class Workload:
    """An example at one size. Making one touches no GPU and allocates nothing."""

    name: str
    example: object  # A `tileweave.jit` function.
    arguments: tuple
    configs: list  # Keywords for the example, in the order that a budget takes them.
    operands: Callable  # Makes one set, on torch's default device.
    reference: Callable
    amount: float  # Of `unit`, times seconds.
    unit: str = "TFLOP/s"
    libraries: dict = field(default_factory=dict)  # Functions of the operands. The first that works is the yardstick.
    unchecked: tuple = ()  # Libraries that do other work of the same size.
    triton: object = None  # An `in_triton.Tunable`.
    tolerance: float = 5e-3
    keywords: dict = field(default_factory=dict)  # For the example, whatever the configuration.
    bind: Callable = unchanged  # Turns the compiled kernel into a function of the operands.
    result: Callable = unchanged  # Turns what a contestant returns into what `reference` does.
    group: str = ""  # The target that the row counts towards.

    suits_defaults: bool = True  # The example's defaults are then the first configuration.

    def __post_init__(self):
        if not self.suits_defaults:
            return
        parameters = inspect.signature(self.example).parameters
        defaults = {name: parameters[name].default for name in self.configs[0]}
        self.configs = [defaults, *(config for config in self.configs if config != defaults)]

    def compile(self, config=None):
        return self.example.compile(*self.arguments, **self.keywords, **(config or {}))


def configs(names, *settings):
    return [dict(zip(names.split(), values, strict=True)) for values in settings]


def randn(*shapes, dtype=torch.float16):
    return tuple(torch.randn(shape).to(dtype) for shape in shapes)


def offsets_of(sizes):
    return torch.tensor([0, *sizes]).cumsum(0).int()


def memory_bound(name, example, arguments, *, moved, libraries=None, **fields):
    """A row that reads and writes `moved` bytes. Its yardstick is a device copy that moves as many."""
    libraries = {"copy": lambda *_: _copy(moved // 2), **(libraries or {})}
    return Workload(
        name, example, arguments, amount=moved / GIGA, unit="GB/s", libraries=libraries, unchecked=("copy",), **fields
    )


def _copy(count):
    pieces = -(-count // LARGEST_COPY)
    return [piece.clone() for piece in _random_bytes(count).chunk(pieces)]


@functools.lru_cache(maxsize=1)
def _random_bytes(count):
    return torch.randint(255, (count,), dtype=torch.uint8, device="cuda")
