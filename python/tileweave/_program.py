"""From a function and its options to an artifact: out of memory, off the disk, or from the compiler."""

from __future__ import annotations

import dataclasses
import functools
import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from . import _cache, _core, _ranks, _toolchain
from ._caller import Caller
from ._headers import Headers, may_include_user_files
from ._nvshmem import Installation
from ._options import Options
from ._settings import logger
from ._target import Target

_PROGRAMS_IN_MEMORY = 256

Postprocessor = Callable[[str, Target], str]
_P = TypeVar("_P", bound=Postprocessor)

_postprocessor: Postprocessor | None = None
_recent: OrderedDict[tuple[str, tuple[int, ...]], Program] = OrderedDict()
_recent_lock = threading.Lock()
listeners: list[Callable[[Program], None]] = []  # Each is shown every new program.


def register_cuda_postproc(func: Postprocessor | None, override: bool = True) -> None:
    """Has `func(code, target) -> code` edit the CUDA text of every kernel that is compiled from now on.

    None removes it. While there is one, kernels are not cached.
    """
    global _postprocessor
    if _postprocessor is not None and not override:
        raise ValueError("a CUDA post-processor is registered already; pass override=True to replace it")
    _postprocessor = func


def register_cuda_postproc_callback(func: _P | None = None, override: bool = True) -> Any:
    """`register_cuda_postproc` as a decorator, bare or called."""
    if not callable(func):
        return functools.partial(register_cuda_postproc_callback, override=override if func is None else func)
    register_cuda_postproc(func, override)
    return func


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What an artifact is made from."""

    function: _core.Function
    options: Options
    postprocessor: Postprocessor | None
    headers: Headers | None = None  # Those that the function was first compiled from.

    @functools.cached_property
    def key(self) -> str | None:
        """Equal for recipes that give the same code. None if the result must not be cached."""
        text = str(self.function)
        if self.postprocessor or not _cache.is_cache_enabled() or may_include_user_files(text, self.options.flags):
            return None
        return _cache.make_key("kernel", _toolchain.identity(), self.options, text)

    def core_options(self) -> _core.CompileOptions:
        options = self.options.to_core()
        if self.postprocessor is not None:
            options.postprocess = functools.partial(_postprocess, self.postprocessor, self.options.target)
        return options

    def varied(self, **changes: Any) -> Recipe:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    def make(self) -> tuple[_core.Artifact, str]:
        """The artifact, and the CUDA compiler's log."""
        if self.key is None:
            return self._compile()
        if stored := self._read(self.key):
            return stored
        with _cache.exclusively(self.key):
            if stored := self._read(self.key):
                return stored
            artifact, log = self._compile()
            header = json.dumps({"log": log, "locations": _core.location_fingerprints(self.function)})
            _cache.write(self.key, header.encode() + b"\n" + artifact.to_bytes())
            return artifact, log

    def _compile(self) -> tuple[_core.Artifact, str]:
        if self.headers is not None and not self.headers.are_unchanged():
            raise RuntimeError(
                f"{self.function.name} needs another variant of its code, but a header that it includes has changed "
                "since it was compiled; compile it again"
            )
        _toolchain.prepare()
        artifact, log = _core.compile(self.function, self.core_options())
        logger.info("compiled %s for %s", artifact.name, self.options.target)
        return artifact, log

    def _read(self, key: str) -> tuple[_core.Artifact, str] | None:
        contents = _cache.read(key)
        if contents is None:
            return None
        text, _, stored = contents.partition(b"\n")
        header = json.loads(text)
        artifact = _core.Artifact.from_bytes(stored).relocated(header["locations"], self.function)
        return None if artifact is None else (artifact, header["log"])


def _postprocess(postprocessor: Postprocessor, target: Target, code: str) -> str:
    edited = postprocessor(code, target)
    if not isinstance(edited, str):
        raise TypeError(f"the CUDA post-processor must return the code, but returned {type(edited).__name__}")
    return edited


def recipe_for(function: _core.Function, options: Options) -> Recipe:
    return Recipe(function, options, _postprocessor)


class Program:
    """A compiled function and the means to call it. Equal compiles share one, and so one loaded module."""

    def __init__(self, recipe: Recipe) -> None:
        start = time.time_ns()
        self.artifact, self.log = recipe.make()
        self.headers = None if recipe.key else Headers(self.artifact.source, recipe.options.flags, start) or None
        self.recipe = recipe = dataclasses.replace(recipe, headers=self.headers)
        self.caller = Caller(_CompiledVariants(recipe, self.artifact), recipe.options.target.simulated)
        if recipe.options.shmem_library:
            return  # It is a variant of a program that exists.
        if self.artifact.uses_shmem:
            self.caller.variant_for_rank = _ShmemVariants(recipe, self.artifact.defers_transfers)
        for listen in listeners:
            listen(self)


class _CompiledVariants:
    """The variants of a recipe's code, each compiled when it is asked for."""

    def __init__(self, recipe: Recipe, first: _core.Artifact) -> None:
        self._recipe = recipe
        self._first = first

    def first(self) -> _core.Artifact:
        return self._first

    def find(self, wanted: _core.Variant) -> _core.Artifact:
        return self._recipe.varied(general_variant=wanted.general, may_alias=tuple(sorted(wanted.may_alias))).make()[0]

    def to_bytes(self) -> bytes:
        variants = [self._first, *map(self.find, self._first.variants_to_store)]
        return _core.store_variants([variant.without_folders() for variant in variants])


class _ShmemVariants:
    """A kernel that calls the SHMEM library instead of loading and storing, compiled when a rank first needs it."""

    def __init__(self, recipe: Recipe, defers_transfers: bool) -> None:
        self._recipe = recipe
        # It is the simulator's library that holds transfers back.
        self._always = defers_transfers and recipe.options.target.simulated
        self._callers: dict[Installation | None, Caller] = {}

    def __call__(self) -> Caller | None:
        """The one for the calling rank's heap; None if loads and stores will do."""
        heap = _ranks.shmem_heap()
        if heap is None or not (self._always or heap._heap.needs_shmem_library):
            return None
        nvshmem = None if heap._session is None else heap._session.installation
        if (nvshmem is None) != self._recipe.options.target.simulated:
            return None  # The launcher says that the heap is on another device.
        if nvshmem not in self._callers:
            variant = Program(self._recipe.varied(shmem_library=True, nvshmem=nvshmem))
            self._callers.setdefault(nvshmem, variant.caller)
        return self._callers[nvshmem]


def program_for(recipe: Recipe) -> Program:
    if recipe.key is None:
        return Program(recipe)
    key = (recipe.key, tuple(_core.location_fingerprints(recipe.function)))
    with _recent_lock:
        program = _recent.get(key)
    program = program or Program(recipe)
    with _recent_lock:
        program = _recent.setdefault(key, program)
        _recent.move_to_end(key)
        evicted = _recent.popitem(last=False) if len(_recent) > _PROGRAMS_IN_MEMORY else None
    del evicted  # Unloading may wait for the GPU, so it happens outside the lock.
    return program
