"""One call of an operator on one rank: checking its arguments, and keeping it in step with the other ranks."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

import torch

from ..distributed import World
from ._barrier import digest, encode_descriptor
from ._compiled import name_of
from ._signals import NODE, Team
from ._workspace import Arena, Part, Workspace, bytes_of, is_capturing, launch

FLOATS = torch.float16, torch.bfloat16, torch.float32
VECTOR_BYTES = 16
_PADDING = 2048  # Enough to align the parts of any reservation.

_descriptor_words = functools.lru_cache(1024)(encode_descriptor)


def describe(value: Any) -> str:
    return f"{name_of(value.dtype)} {tuple(value.shape)}" if isinstance(value, torch.Tensor) else str(value)


def dense(tensor: Any) -> Any:
    """Contiguous and aligned."""
    tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return tensor if tensor.data_ptr() % VECTOR_BYTES == 0 else tensor.clone()


class Call:
    """`with Call(world, name, **terms) as call:` is the body of an operator. All ranks must give equal `terms`.

    However the body ends, the rank arrives at exactly one opening barrier. If it raises before that, its descriptor
    carries the error, so that the other ranks raise too instead of waiting.
    """

    def __init__(self, world: World, name: str, **terms: Any) -> None:
        if not isinstance(world, World):
            raise TypeError(f"{name} takes the world first, not a {type(world).__name__}")
        self.world, self.name = world, name
        self._terms = (
            f"{name}({', '.join(f'{key}={describe(value)}' for key, value in terms.items() if value is not None)})"
        )
        self._descriptor: Any = None
        self._has_opened = False
        self._scopes = contextlib.ExitStack()

    @property
    def workspace(self) -> Workspace:
        return Workspace.of(self.world)

    @property
    def is_captured(self) -> bool:
        return is_capturing(self.world)

    def __enter__(self) -> Call:
        with contextlib.ExitStack() as scopes:
            scopes.enter_context(self.world.use())
            scopes.enter_context(self.workspace.turn)
            self.workspace.follow_last_call()
            self._scopes = scopes.pop_all()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._scopes:
            if error is None:
                if not self._has_opened:
                    self.barrier()
                self.workspace.raise_if_reported()  # Of an earlier call, perhaps. By now no rank waits for this one.
            elif isinstance(error, Exception) and not self._has_opened:
                with contextlib.suppress(RuntimeError):  # The other ranks may have failed already.
                    descriptor = self.descriptor(f" raised {type(error).__name__}: {error}", balance=digest(str(error)))
                    self.workspace.barrier(descriptor, opens_call=True, reports=False)

    def descriptor(self, remark: str = "", balance: int = 0) -> Any:
        return self.workspace.constant(_descriptor_words(self._terms, remark, balance))

    def set_descriptor(self, descriptor: Any) -> None:
        """Replaces the default descriptor, before the first barrier."""
        self._descriptor = descriptor

    def barrier(self, source: Any = None) -> None:
        """Comes before each kernel that communicates, and gives it a new epoch.

        If the other ranks can read the tensor `source` in place, they learn its address.
        """
        self._meet(lambda descriptor: self.workspace.barrier(descriptor, not self._has_opened, source=source))

    def reserve(self, *parts: Part, team: Team = NODE, source: Any = None) -> tuple[Any, ...]:
        """A barrier that also gives an arena, and then a tensor in it for each part, which no rank is using."""
        size = bytes_of(*parts)
        self.barrier(source)
        if self.workspace.must_grow(team, size):
            self.confirm()
        arena = self.workspace.arena(team, size)
        return arena, *arena.views(*parts)

    def launch_with_barrier(self, kernel: Any, *arguments: Any) -> None:
        """Launches a kernel that holds the call's opening barrier itself."""
        kernel.initialize(self.workspace.heap)
        self._meet(lambda descriptor: self.launch(kernel, *self.workspace.meeting(descriptor), *arguments))

    def confirm(self) -> None:
        """Waits for the device, and raises unless the ranks agree. In a capture, nothing can be known yet."""
        if not self.is_captured:
            self.workspace.wait()
            if self.workspace.is_mismatched():
                self.workspace.raise_if_reported()

    def _meet(self, launch_barrier: Callable[[Any], None]) -> None:
        if self._descriptor is None:
            self._descriptor = self.descriptor()
        launch_barrier(self._descriptor)
        opens, self._has_opened = not self._has_opened, True
        if opens and (self.workspace.is_new(self._terms) or self.workspace.is_simulated):
            self.confirm()

    def launch(self, kernel: Any, *arguments: Any, arena: Arena | None = None) -> Any:
        """A kernel that communicates names the `arena` that its barrier gave."""
        if arena is not None and arena.team == NODE:
            kernel.initialize(arena.heap)
        return launch(self.world, kernel, *arguments)

    def require(self, holds: bool, message: str) -> None:
        if not holds:
            raise ValueError(f"{self.name}: {message}")

    def share(self, total: int, what: str) -> int:
        """Each rank's part of `total`."""
        self.require(total % self.world.size == 0, f"{self.world.size} ranks do not divide the {total} {what}")
        return total // self.world.size

    def check(self, name: str, value: Any, axes: str | None = None, dtypes: Sequence[Any] | None = None) -> None:
        """`axes` names the tensor's axes, with commas between.

        A leading "..." stands for any number of further ones.
        """
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{self.name}: `{name}` must be a torch tensor, but is a {type(value).__name__}")
        if dtypes is not None and value.dtype not in dtypes:
            allowed = " or ".join(map(name_of, dtypes))
            raise TypeError(f"{self.name}: `{name}` must be {allowed}, but is {name_of(value.dtype)}")
        if value.device != self.world.device:
            raise ValueError(f"{self.name}: `{name}` is on {value.device}, but this rank is on {self.world.device}")
        if axes is not None:
            named = axes.count(",") + 1 - ("..." in axes)
            if value.ndim < named or (value.ndim > named and "..." not in axes):
                raise ValueError(
                    f"{self.name}: `{name}` must have the axes [{axes}], but has shape {tuple(value.shape)}"
                )

    def tensor(self, name: str, value: Any, axes: str | None = None, dtypes: Sequence[Any] | None = None) -> Any:
        """A checked argument, as kernels want it."""
        self.check(name, value, axes, dtypes)
        return dense(value)

    def piece(self, total: int, bytes_each: int, what: str, team: Team = NODE, multiple: int = 1) -> int:
        """How many of `total` items to take at a time, so that they fit the workspace."""
        limit = self.workspace.limit(team)
        most = (limit - _PADDING) // max(bytes_each, 1)
        if most <= 0:
            raise MemoryError(
                f"{self.name} needs {bytes_each} bytes for one {what}, but its workspace may have only {limit}; "
                "raise heap_bytes"
            )
        return total if total <= most else most - most % multiple or most
