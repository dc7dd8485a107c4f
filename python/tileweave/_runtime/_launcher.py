"""The Python side of the C++ launcher: runs one compiled function on real arrays of any library."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .. import _core
from .._base import _simulation, _torch_state
from .._base._arrays import is_array, is_torch, optional_torch
from . import _streams
from ._addresses import following_addresses
from ._arguments import for_launcher
from ._ffi import ffi
from ._results import Launch, adopted_by, can_adopt, returned
from ._signature import Signature


class Variants(Protocol):
    """The code of one function: compiled when it is asked for, or read from a file."""

    def first(self) -> _core.Artifact:
        """The fast variant, which serves most calls."""

    def find(self, wanted: _core.Variant, /) -> _core.Artifact | None:
        """A variant that allows at least what is wanted."""

    def to_bytes(self) -> bytes:
        """Enough variants for any call, serialised."""


class Launcher:
    """Launches one function. The C++ launcher is made at the first call."""

    def __init__(self, variants: Variants, simulated: bool) -> None:
        self.variants = variants
        self.artifact = variants.first()
        self.signature = Signature(_core.signature(self.artifact, simulated))
        self.follows_addresses = False  # Whether the kernel makes tensors from addresses that it is given.
        self.intercept: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None  # Wraps the launcher's `call`.
        self.variant_for_rank: Callable[[], Launcher | None] | None = None  # Gives one to launch instead of this.

    @functools.cached_property
    def within_operator(self) -> Callable[..., Any]:
        """For a call that torch has dispatched already, with as little Python as the signature allows."""
        run = weakly(self.run)

        def call(*args: Any) -> Any:
            return returned(run(args))

        return self._plain_call(otherwise=call) or call

    def run(self, args: Sequence[Any]) -> list[Any]:
        """Launches, and gives the results."""
        signature, on_device = self.signature, self.signature.on_device(args)
        like = next(filter(is_array, args if signature.simulated else on_device), None)
        # A result that no library adopts cannot have its reader's stream wait for it.
        must_wait = bool(signature.results) and not (is_torch(like) or can_adopt(like))
        with contextlib.nullcontext() if signature.simulated else _streams.ordered_with(on_device, must_wait) as stream:
            results = self._launch.with_results_like(like, for_launcher(signature, args, stream))
        return adopted_by(like, results) if can_adopt(like) else results

    @functools.cached_property
    def _launch(self) -> Launch:
        if self.signature.simulated:
            _simulation.current()  # Reads the environment's settings.
        adopt = ffi().Function.__from_extern_c__(_core.adopt_function_address())
        call, layouts = map(adopt, _core.entry_points(self.artifact, self.signature.simulated, self.variants.find))
        if self.variant_for_rank is not None:
            call = _or_variant(call, self.variant_for_rank)
        if self.follows_addresses and self.signature.simulated:
            call = following_addresses(call, self.signature)
        if self.intercept is not None:
            call = self.intercept(call)
        return Launch(self.signature, call, layouts)

    def _plain_call(self, otherwise: Callable[..., Any]) -> Callable[..., Any] | None:
        """A C++ function that launches numbers and plain torch tensors, and leaves other calls to `otherwise`."""
        import numpy

        signature, torch = self.signature, optional_torch()
        anchor = next((i for i, entry in enumerate(signature.inputs) if entry.is_required_tensor), None)
        if anchor is None or _torch_state.torch_tensors is None:
            return None
        launch = self._launch

        def with_results(*inputs: Any) -> Any:
            return returned(launch.with_torch(inputs, inputs[anchor].device))

        return _core.PlainTorchCall(
            torch,
            _torch_state.torch_tensors,
            launch=with_results if signature.results or signature.simulated else launch.call,
            otherwise=otherwise,
            numpy_scalar=numpy.generic,
            count=len(signature.inputs),
            anchor=anchor,
            written=[i for i, entry in enumerate(signature.inputs) if entry.written],
            simulated=signature.simulated,
        ).call


def weakly(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method, without keeping its object alive. The garbage collector cannot see a cycle through C++."""
    reference: Callable[[], Any] = weakref.WeakMethod(method)
    return lambda *args: reference()(*args)


def _or_variant(call: Callable[..., Any], variant_for_rank: Callable[[], Launcher | None]) -> Callable[..., Any]:
    def call_for_rank(*args: Any) -> Any:
        variant = variant_for_rank()
        return call(*args) if variant is None else variant._launch.call(*args)

    return call_for_rank
