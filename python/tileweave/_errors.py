"""The exceptions that tileweave raises. The extension looks them up here by name."""

from __future__ import annotations


class CompileError(ValueError, RuntimeError):
    """A kernel has no meaning, or does not fit the target.

    `str(error)` is the whole report. `file` and `line` are None if no one line is at fault, `message` is the
    message without the location, and `help` is a suggested remedy or empty. It has both bases because programs
    written for TileLang catch one or the other.
    """

    __module__ = "tileweave"

    def __init__(
        self, report: str, file: str | None = None, line: int | None = None, message: str | None = None, help: str = ""
    ) -> None:
        super().__init__(report)
        self.file = file
        self.line = line
        self.message = report if message is None else message
        self.help = help


class SimulationError(RuntimeError):
    """The simulator found a race, a deadlock, a bad access or a failed assertion."""

    __module__ = "tileweave"


class InternalError(RuntimeError):
    """A bug in tileweave itself."""

    __module__ = "tileweave"
