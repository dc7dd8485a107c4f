"""Runs the variant of a kernel that records a timeline, and measures what the recording costs."""

from __future__ import annotations

import functools
import operator
import statistics
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._base import _arrays, _ranks
from .._base._target import Target
from .._build import _toolchain
from .._build._recipe import Recipe
from .._build._report import Report, _timeline
from .._build._report._profile import Profile, Timing
from .._build._report._verdict import count_work
from .._runtime._profiling._copies import protected
from .._runtime._profiling._subject import Subject
from .._runtime._signature import DynamicSize, Signature
from ._caller import Caller
from ._program import Program

_MOST_WORDS = 1 << 30
_FLUSH_BYTES = 256 << 20
_TIMING_SECONDS, _FEWEST_PAIRS, _MOST_PAIRS = 0.3, 5, 60
_REST_PER_RUN, _LONGEST_REST = 3, 0.02
_CLOCK_PROBES = 20

_Call = Callable[..., Any]


class _TaggedVariants:
    """Variants may differ in their roles and waits, so each signs its records with its place in `_recipes`."""

    def __init__(self, recipe: Recipe, blocks: int, records: int) -> None:
        self._room = blocks, records
        self._recipes: list[Recipe] = []
        self._layouts: dict[int, list[_core.TimelineLayout]] = {}
        self._first = self._make(recipe)

    def _make(self, recipe: Recipe) -> _core.Artifact:
        self._recipes.append(tagged := recipe.varied(timeline=(*self._room, len(self._recipes))))
        return tagged.make()[0]

    def first(self) -> _core.Artifact:
        return self._first

    def find(self, wanted: _core.Variant) -> _core.Artifact:
        return self._make(
            self._recipes[0].varied(general_variant=wanted.general, may_alias=tuple(sorted(wanted.may_alias)))
        )

    def to_bytes(self) -> bytes:
        raise TypeError("an instrumented kernel cannot be exported")

    def layouts(self, tag: int) -> list[_core.TimelineLayout]:
        if tag not in self._layouts:
            _toolchain.prepare()
            self._layouts[tag] = _core.timeline_layouts(self._recipes[tag].function, self._recipes[tag].core_options())
        return self._layouts[tag]


_callers: weakref.WeakKeyDictionary[Program, dict[object, tuple[Caller, _TaggedVariants]]] = weakref.WeakKeyDictionary()


def _positive(name: str, value: int) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"`{name}` must be positive, but is {value}")
    return operator.index(value)


class Recording:
    """One instrumented call: `time` it if wanted, `launch` it, and then `read` the records."""

    def __init__(self, program: Program, blocks: int, records: int) -> None:
        self._program = program
        self._room = _positive("blocks", blocks), _positive("records", records)
        self._simulated = program.recipe.options.target.simulated
        if not self._simulated and _arrays.optional_torch() is None:
            raise RuntimeError("profiling on a GPU needs torch")
        self._check_room(kernels=1)
        recipe, known = program.recipe_for_rank(), _callers.setdefault(program, {})
        key = recipe.options, self._room
        if key not in known:
            variants = _TaggedVariants(recipe, *self._room)
            known.setdefault(key, (Caller(variants, self._simulated), variants))
        self.caller, self._variants = known[key]
        self.caller.follows_addresses = program.caller.follows_addresses
        layouts = self._variants.layouts(0)
        self._check_room(len(layouts))
        self._shape = len(layouts), *self._room
        artifact = program.artifact
        # Such a kernel expects each of its launches to be matched by other work.
        self.communicates = artifact.uses_heaps or artifact.uses_shmem or any(k.waits_for_flags for k in layouts)
        self._world: Any = _ranks.context.world
        self._timing: Timing | None = None

    def _check_room(self, kernels: int) -> None:
        if kernels * self._room[0] * self._room[1] > _MOST_WORDS:
            raise ValueError(f"{self._room[0]} blocks of {self._room[1]} records would take more than 8 GiB")

    def _new_buffer(self, args: Sequence[Any]) -> Any:
        arrays = list(filter(_arrays.is_array, self._program.caller.signature.on_device(args)))
        torch = _arrays.optional_torch()
        if not self._simulated:
            gpus = (gpu for gpu in map(_arrays.gpu_of, arrays) if gpu is not None)
            return torch.zeros(self._shape, dtype=torch.int64, device=next(gpus, "cuda"))
        import numpy

        words = numpy.zeros(self._shape, numpy.int64)
        return torch.from_numpy(words) if torch is not None and all(map(_arrays.is_torch, arrays)) else words

    def time(self, kernel: Subject, args: Sequence[Any], plain: _Call, instrumented: _Call) -> None:
        """Times both in turn, each run on fresh copies of what it writes and with L2 emptied."""
        if self._simulated or self.communicates:
            return
        torch, buffer = _arrays.optional_torch(), self._new_buffer(args)
        flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=buffer.device)

        def seconds(call: _Call, *more: Any) -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            with protected(kernel, args) as copies:
                # Twice, so that the GPU is still busy when the host has queued the launch.
                flush.zero_().zero_()
                start.record()
                call(*copies.arguments, *more)
                end.record()
                end.synchronize()
            elapsed = float(start.elapsed_time(end)) / 1e3
            time.sleep(min(_REST_PER_RUN * elapsed, _LONGEST_REST))  # A GPU throttles under sustained load.
            return elapsed

        with torch.cuda.device(buffer.device):
            seconds(plain)
            seconds(instrumented, buffer)
            pairs = min(max(int(_TIMING_SECONDS / 2 / seconds(plain)), _FEWEST_PAIRS), _MOST_PAIRS)
            runs = [(seconds(plain), seconds(instrumented, buffer)) for _ in range(pairs)]
        self._timing = Timing(*map(statistics.median, zip(*runs, strict=True)))

    def launch(self, args: Sequence[Any], instrumented: _Call) -> Any:
        self._buffer = self._new_buffer(args)
        if self._world is not None:
            self._world._engine.keep_alive(self._buffer)
        result = instrumented(*args, self._buffer)
        self._sizes = _sizes_of(self._program.caller.signature, args)
        return result

    def read(self, result: Any = None, waits: bool = True) -> Profile:
        """Without `waits` it does not synchronise the rank, whose world may have closed."""
        if waits and self._world is not None:
            self._world.synchronize()
        recipe, words = self._program.recipe, self._buffer
        gpu, offset = "", 0
        if not self._simulated:
            torch = _arrays.optional_torch()
            if not waits:
                torch.cuda.synchronize(words.device)
            gpu = str(torch.cuda.get_device_properties(words.device).uuid)
            if self._world is not None and self._world.size > 1 and torch.cuda.device_count() > 1:
                offset = _timer_offset(words.device, recipe.options.target)
        words = words.cpu().numpy() if _arrays.is_torch(words) else words
        return Profile(
            name=recipe.function.name,
            timelines=_timeline.decode(words, self._variants.layouts),
            work=count_work(recipe, self._sizes),
            timing=self._timing,
            clock=_timeline.Clock(gpu, offset),
            rank=None if self._world is None else self._world.rank,
            result=result,
            explain=functools.partial(Report, recipe, self._program.log, self._sizes),
        )


def _sizes_of(signature: Signature, args: Sequence[Any]) -> dict[str, int]:
    """The dynamic sizes and integer parameters that a call's arguments give outright."""
    sizes = {}
    for entry, value in zip(signature.inputs, args, strict=True):
        if entry.kind == "scalar" and entry.dtype.startswith(("int", "uint")) and abs(int(value)) < 1 << 63:
            sizes[entry.name] = int(value)
        for axis, (size, extent) in enumerate(zip(entry.shape, getattr(value, "shape", ()), strict=False)):
            if isinstance(size, DynamicSize) and size._is_symbol:
                sizes[repr(size)] = int(extent) * (entry.packing if axis == len(entry.shape) - 1 else 1)
    return sizes


@functools.cache
def _timer_offset(device: Any, target: Target) -> int:
    """The nanoseconds from a GPU's timer to the host's clock, too many by the time that a synchronisation takes."""
    from .. import language as T
    from .._build._options import resolve_options

    @T.prim_func
    def read_timer(Out: T.Tensor((1,), "int32")) -> None:  # type: ignore[valid-type]
        with T.Kernel(1, threads=32):
            Out[0] = 0

    torch = _arrays.optional_torch()
    recipe = Recipe(read_timer._function, resolve_options(read_timer, None, target, None, None), None)
    caller = Caller(_TaggedVariants(recipe, 1, 16), simulated=False)
    out, words = torch.zeros(1, dtype=torch.int32, device=device), torch.zeros(16, dtype=torch.int64, device=device)

    def probe() -> int:
        caller.fast_call(out, words)
        torch.cuda.current_stream(device).synchronize()
        return time.time_ns() - int(words[_timeline.END_TIME])

    return min(probe() for _ in range(_CLOCK_PROBES))
