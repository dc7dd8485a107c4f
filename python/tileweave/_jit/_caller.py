"""Takes a call from Python to the launcher.

There are three steps. `fast_call` launches at once if the arguments are numbers and plain torch tensors, and leaves
the rest to `call`. That tells torch what the kernel does, directly or through an operator, and ends in `run`, which
takes real arrays of any library.
"""

from __future__ import annotations

from typing import Any

from .._base._arrays import optional_torch
from .._runtime import _streams
from .._runtime._launcher import Launcher, Variants, weakly
from .._runtime._results import returned
from .._torch._tokens import new_token


class Caller(Launcher):
    """A launcher whose calls torch can see, for autograd and tracing."""

    def __init__(self, variants: Variants, simulated: bool) -> None:
        super().__init__(variants, simulated)
        self.token = new_token(self)

    def fast_call(self, *args: Any) -> Any:
        """What `call` does, with as little Python as the signature allows: for a kernel without results, none."""
        call = weakly(self.call)
        vars(self)["fast_call"] = self._plain_call(otherwise=call) or call
        return self.fast_call(*args)

    def call(self, *args: Any, stream: Any = None) -> Any:
        inputs = self.signature.inputs
        if len(args) != len(inputs):
            names = ", ".join(entry.name for entry in inputs)
            noun = "argument" if len(inputs) == 1 else "arguments"
            raise ValueError(f"{self.signature.name} takes {len(inputs)} {noun} ({names}), but got {len(args)}")
        if stream is not None and not self.signature.simulated:
            with _streams.chosen_for(self.signature.on_device(args), stream):
                return self.fast_call(*args)
        if optional_torch() is None:
            return returned(self.run(args))
        from .._torch._operators import call_through_torch

        return returned(call_through_torch(self, args))
