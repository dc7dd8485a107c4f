"""Compiled functions with their variants, and the cache of them in memory."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import cast

from .. import _core
from .._base import _ranks, _simulation
from .._build._headers import Headers
from .._build._nvshmem import Installation
from .._build._recipe import Recipe
from ._caller import Caller

_PROGRAMS_IN_MEMORY = 256

_recent: OrderedDict[tuple[str, tuple[int, ...]], Program] = OrderedDict()
_recent_lock = threading.Lock()
listeners: list[Callable[[Program], None]] = []  # Called with every new program.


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
        self._shmem = _ShmemVariants(recipe, self.artifact.defers_transfers) if self.artifact.uses_shmem else None
        simulated = recipe.options.target.simulated
        self.caller.variant_for_rank = _CheckedVariants(recipe, self._shmem) if simulated else self._shmem
        for listen in listeners:
            listen(self)

    def recipe_for_rank(self) -> Recipe:
        """That of the code which the calling rank launches."""
        return _recipe_of(self._shmem() if self._shmem else None, self.recipe)

    def exportable(self) -> _core.Artifact:
        """The artifact, without line information, which names folders."""
        return self.recipe.varied(line_info=False).make()[0] if self.recipe.options.line_info else self.artifact


def _recipe_of(variant: Caller | None, otherwise: Recipe) -> Recipe:
    return otherwise if variant is None else cast(_CompiledVariants, variant.variants)._recipe


class _CompiledVariants:
    """The variants of a recipe's code, each compiled when it is asked for."""

    def __init__(self, recipe: Recipe, first: _core.Artifact) -> None:
        self._recipe = recipe
        self._first = first

    def first(self) -> _core.Artifact:
        return self._first

    def find(self, wanted: _core.Variant) -> _core.Artifact:
        may_alias, multicast = tuple(sorted(wanted.may_alias)), tuple(sorted(wanted.multicast))
        return self._recipe.varied(general_variant=wanted.general, may_alias=may_alias, multicast=multicast).make()[0]

    def to_bytes(self) -> bytes:
        if self._recipe.options.line_info:  # It names folders.
            recipe = self._recipe.varied(line_info=False)
            return _CompiledVariants(recipe, recipe.make()[0]).to_bytes()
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
        nvshmem = heap._nvshmem
        if (nvshmem is None) != self._recipe.options.target.simulated:
            return None  # The launcher says that the heap is on another device.
        if nvshmem not in self._callers:
            variant = Program(self._recipe.varied(shmem_library=True, nvshmem=nvshmem))
            self._callers.setdefault(nvshmem, variant.caller)
        return self._callers[nvshmem]


class _CheckedVariants:
    """A kernel with the checks that the simulator's settings ask for, compiled when they first do."""

    def __init__(self, recipe: Recipe, shmem: _ShmemVariants | None) -> None:
        self._recipe = recipe
        self._shmem = shmem
        self._callers: dict[tuple[Caller | None, bool, bool], Caller] = {}

    def __call__(self) -> Caller | None:
        unchecked = self._shmem() if self._shmem else None
        settings = _simulation.current()
        if not (settings.check_nans or settings.strict_bounds):
            return unchecked
        key = unchecked, settings.check_nans, settings.strict_bounds
        if key not in self._callers:
            recipe = _recipe_of(unchecked, self._recipe).varied(check_nans=key[1], strict_bounds=key[2])
            self._callers.setdefault(key, Caller(_CompiledVariants(recipe, recipe.make()[0]), simulated=True))
        return self._callers[key]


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
