"""What the profiler needs of a kernel."""

from __future__ import annotations

from typing import Any, Protocol

from .._launcher import Launcher
from .._signature import Signature


class Subject(Protocol):
    """A `tileweave.Kernel`."""

    _signature: Signature

    @property
    def _caller(self) -> Launcher: ...
    def __call__(self, *args: Any) -> Any: ...
