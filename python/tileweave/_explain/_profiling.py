"""What `tileweave profile` does inside each process of the script."""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable
from typing import Any

from .._base import _ranks
from .._base._settings import number
from .._jit._instrumented import Recording
from .._jit._kernel import Kernel
from .._jit._program import Program
from . import _labels, _script


class _Profiler:
    """Profiles a kernel's first launch on each rank.

    Of a kernel that communicates it takes the last, since the first waits for the other ranks to compile. That one is
    read when the process ends: to wait for it any sooner could hold back the work that it waits for.
    """

    def __init__(self, folder: str, program: Program) -> None:
        self._folder = folder
        self._program = program
        self._finished: set[int | None] = set()
        self._unread: dict[int | None, Recording] = {}

    def intercept(self, launch: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(self._launch, launch)

    def _launch(self, launch: Callable[..., Any], *args: Any) -> Any:
        rank = getattr(_ranks.context.world, "rank", None)
        if rank in self._finished or _is_capturing():
            return launch(*args)
        recording = Recording(self._program, number("PROFILE_BLOCKS", 16), number("PROFILE_RECORDS", 65536))
        count = len(self._program.caller.signature.inputs)
        inputs, results = args[:count], args[count:]

        def instrumented(*given: Any) -> Any:
            return recording.caller._launch.call(*given, *results)

        recording.time(Kernel(self._program.caller), inputs, lambda *given: launch(*given, *results), instrumented)
        returned = recording.launch(inputs, instrumented)
        if recording.communicates or rank is not None:
            if not self._unread:
                atexit.register(self._read_all)
            self._unread[rank] = recording
        else:
            self._leave(recording)
        if not recording.communicates:
            self._finished.add(rank)
        return returned

    def _read_all(self) -> None:
        for recording in self._unread.values():
            self._leave(recording)

    def _leave(self, recording: Recording) -> None:
        profile = recording.read(waits=False)
        assert profile.explain is not None
        report = profile.explain()
        entry = _labels.identity(report)
        if profile.rank is not None:
            entry["label"] += f" on rank {profile.rank}"
        html = report._article(profile._section())
        _script.leave(self._folder, {**entry, "html": html, "text": str(profile), "trace": profile._trace()})


def _is_capturing() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def watch(folder: str, program: Program) -> None:
    program.caller.intercept = _Profiler(folder, program).intercept
