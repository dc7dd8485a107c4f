"""A program under construction: its text, its tensors, and what the generator must know of each tile.

Results are compared exactly, although sums may be taken in any order. That works because all data are integers, and
every tile has a bound on its magnitudes, from which the generator keeps each sum within what its type holds exactly.
"""

import contextlib
import dataclasses
import math
import random

# The size of each type, and up to where it holds every integer.
BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "float8_e4m3fn": 1, "float8_e5m2": 1}
BYTES |= {"int8": 1, "uint8": 1, "int16": 2, "int32": 4, "int64": 8}
EXACT = {"float16": 2048, "bfloat16": 256, "float32": 2**22, "float64": 2**22, "float8_e4m3fn": 16, "float8_e5m2": 8}
EXACT |= {"int8": 127, "uint8": 0, "int16": 32767, "int32": 2**22, "int64": 2**22}
PACKED = {"int4": 7, "float4_e2m1fn": 4}  # Only tiles have these types.
BYTES |= dict.fromkeys(PACKED, 0.5)
EXACT |= PACKED
INPUT_BOUND = 3


def bound_after_cast(bound, dtype):
    """None if the cast could give an infinity."""
    if bound <= EXACT[dtype]:
        return bound
    if dtype == "uint8":
        return 255
    if "int" in dtype:
        return min(bound, 2 ** int(8 * BYTES[dtype] - 1))
    rounded = math.ceil(bound * 1.25)
    return None if dtype == "float16" and rounded > 65504 else rounded


@dataclasses.dataclass
class Tensor:
    name: str
    dtype: str
    shape: list[int]
    declared: list[str]  # Each extent as the signature gives it.
    low: int = -INPUT_BOUND  # The range of its initial contents.
    high: int = INPUT_BOUND
    padding: int = 0  # Elements between rows.
    offset: int = 0  # Elements between an aligned address and the first one.
    dynamic_pitch: bool = False

    @property
    def strides(self):
        extents = [*self.shape[1:-1], self.shape[-1] + self.padding][: len(self.shape) - 1]
        return [math.prod(extents[axis:]) for axis in range(len(self.shape))]

    @property
    def annotation(self):
        shape = f"({', '.join(self.declared)},)"
        if not self.padding and not self.dynamic_pitch:
            return f'T.Tensor({shape}, "{self.dtype}")'
        outer = [f"{self.name}_s{i}" if self.dynamic_pitch else str(s) for i, s in enumerate(self.strides[:-1])]
        return f'T.StridedTensor({shape}, ({", ".join([*outer, "1"])},), "{self.dtype}")'

    @property
    def symbols(self):
        pitches = [f"{self.name}_s{axis}" for axis in range(len(self.shape) - 1)] if self.dynamic_pitch else []
        return [extent for extent in self.declared if not extent.isdigit()] + pitches


@dataclasses.dataclass(eq=False)
class Tile:
    name: str
    scope: str  # "shared" or "fragment".
    shape: tuple[int, ...]
    dtype: str
    bound: int  # Of what may be assigned to it.
    headroom: int = 0  # What accumulating may add to that in all.
    spent: int = 0
    depth: int = 0  # How many loops are around its first assignment.

    @property
    def magnitude(self):
        return self.bound + self.headroom


@dataclasses.dataclass
class Counter:
    """A block or loop index."""

    name: str
    extent: int


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.oddness = 1.0  # Scales the chance of whatever rules out the fast paths.
        self.alias_rate = 0.0
        self.has_scalar_sharing = False  # Per-thread statements pass data to each other, and so need barriers.
        self.tensors = []
        self.scalars = {}
        self.tiles = []  # Those in scope, all with contents.
        self.read_only = []  # The shared tiles of an enclosing thread range.
        self.blocks = []
        self.loops = []
        self.threads = range(0)  # The active ones.
        self.block_size = 0
        self.block_rows = 1  # The extent of the second thread index.
        self.cluster = None
        self.copies = 1  # Of each new tile: one for each unit of a scale.
        self.may_hoist = True
        self.bytes_used = {"shared": 0, "fragment": 0}
        self._hoisted = []
        self._lines = []
        self._indent = 2
        self._names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def oddly(self, probability):
        return self.chance(probability * self.oddness)

    def pick(self, choices):
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    def name(self, stem):
        self._names += 1
        return f"{stem}{self._names}"

    def emit(self, line):
        self._lines.append("    " * self._indent + line)

    @contextlib.contextmanager
    def scope(self, header):
        self.emit(header)
        outer, lines = list(self.tiles), len(self._lines)
        self._indent += 1
        yield
        if len(self._lines) == lines:
            self.emit("pass")
        self._indent -= 1
        self.tiles = outer

    def scalar(self, value):
        name = self.name("n")
        self.scalars[name] = value
        return name

    def tensor(self, stem, dtype, shape, **contents):
        name = self.name(stem)
        declared = [f"{name}_{axis}" if self.chance(0.15) else str(extent) for axis, extent in enumerate(shape)]
        tensor = Tensor(name, "float32" if dtype in PACKED else dtype, list(shape), declared, **contents)
        if len(shape) > 1 and self.chance(0.15):
            tensor.padding = self.pick([1, 2, 8, 16])
            tensor.dynamic_pitch = self.chance(0.5)
        if self.oddly(0.04):
            tensor.offset = self.pick([1, 2, 4])
        if stem == "x" and self.oddly(0.05):
            self._hoisted.append(f"        T.annotate_safe_value({{{name}: 2}})")
        self.tensors.append(tensor)
        return tensor

    def reach(self, tensor):
        """Its name, or that of a tensor which the kernel makes of it, with sizes that only the kernel knows."""
        if not self.alias_rate or not self.chance(self.alias_rate):
            return tensor.name
        counter = self.pick(self.blocks + self.loops * 2)
        zeros = self.tensor("zeros", "int32", [counter.extent], low=0, high=0)
        terms = ["", f" + {zeros.name}[{counter.name}]", f" + {counter.name} // {counter.extent}"]
        shape = ", ".join(f"{size}{self.pick(terms)}" for size in tensor.shape)
        strides = ", ".join([*(f"{stride}{self.pick(terms)}" for stride in tensor.strides[:-1]), "1"])
        name = self.name("made")
        if tensor.padding or tensor.dynamic_pitch or self.chance(0.6):
            address = f"T.address_of({tensor.name}[{', '.join('0' * len(tensor.shape))}])"
            self.emit(f'{name} = T.make_tensor({address}, ({shape},), "{tensor.dtype}", strides=({strides},))')
        else:
            self.emit(f"{name} = T.view({tensor.name}, ({shape},))")
        return name

    def has_room(self, scope, shape, dtype):
        limit = 96 * 1024 if scope == "shared" else 900 * len(self.threads)
        return self.bytes_used[scope] + self._bytes(scope, shape, dtype) <= limit

    def _bytes(self, scope, shape, dtype):
        return math.prod(shape) * BYTES[dtype] * (self.copies if scope == "shared" else 1)

    def allocate(self, scope, shape, dtype, bound, headroom=0):
        """The caller assigns to it at once, and then adds it to `tiles`."""
        if dtype in PACKED and shape[-1] % 2:
            dtype = "int8" if "int" in dtype else "float16"
        tile = Tile(self.name(scope[0]), scope, tuple(shape), dtype, bound, headroom, depth=len(self.loops))
        self.bytes_used[scope] += self._bytes(scope, shape, dtype)
        line = f'{tile.name} = T.alloc_{scope}({tile.shape}, "{dtype}")'
        self._hoisted.append("        " + line) if self.chance(0.6) and self.may_hoist else self.emit(line)
        return tile

    def try_to_accumulate(self, tile, increment):
        """Whether `increment` can be added to `tile` on every iteration of the loops that it is outside of."""
        total = increment * math.prod(loop.extent for loop in self.loops[tile.depth :])
        fits = tile.spent + total <= tile.headroom and tile not in self.read_only
        tile.spent += total if fits else 0
        return fits

    def source(self):
        symbols = [f'{name} = T.dynamic("{name}")' for tensor in self.tensors for name in tensor.symbols]
        parameters = [f"    {tensor.name}: {tensor.annotation}," for tensor in self.tensors]
        parameters += [f"    {name}: T.int32," for name in self.scalars]
        grid = ", ".join(str(block.extent) for block in self.blocks)
        indices = ", ".join(block.name for block in self.blocks)
        columns = self.block_size // self.block_rows
        thread = "T.get_thread_binding()" + f" + {columns} * T.get_thread_binding(1)" * (self.block_rows > 1)
        cluster = f", cta_cluster={self.cluster}" if self.cluster else ""
        return "\n".join(
            [
                "import tileweave.language as T",
                *symbols,
                "@T.prim_func",
                "def main(",
                *parameters,
                "):",
                f"    with T.Kernel({grid}, threads=({columns}, {self.block_rows}){cluster}) as ({indices},):",
                f"        tx = {thread}",
                *self._hoisted,
                *self._lines,
                "",
            ]
        )
