"""What the commands share: their arguments, running the script, and the entries that its processes leave."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._base._target import resolve_target

Entry = dict[str, Any]


def parser_for(command: str, usage: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"tileweave {command}", usage, allow_abbrev=False)
    parser.add_argument("script", type=Path)
    return parser


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The command's own options, and the script with its arguments."""
    own = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = parser.parse_known_args(arguments[:own])
    if unknown:
        parser.error(f"the script's own arguments go after --, as in: -- {shlex.join(unknown)}")
    if not options.script.exists():
        parser.error(f"{options.script} does not exist")
    return options, [str(options.script.absolute()), *arguments[own + 1 :]]


def require_positive(parser: argparse.ArgumentParser, options: argparse.Namespace, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None and not value > 0:
            parser.error(f"--{name} must be positive, but is {value:g}")


def require_writable(parser: argparse.ArgumentParser, output: Path | None, script: Path) -> None:
    if output and not _is_writable(output):
        parser.error(f"cannot write {output}")
    if output and output.resolve() == script.resolve():
        parser.error("the report would overwrite the script")


def _is_writable(file: Path) -> bool:
    if os.path.exists(file):
        return not file.is_dir() and os.access(file, os.W_OK)
    return os.path.isdir(file.parent) and os.access(file.parent, os.W_OK)


def simulating(parser: argparse.ArgumentParser, arch: str | None) -> dict[str, str]:
    """The variable that makes `arch` the default."""
    try:
        return {"TILEWEAVE_DEFAULT_TARGET": str(resolve_target({"kind": "sim", "arch": arch}))} if arch else {}
    except ValueError as error:
        parser.error(str(error))


def on_ranks(command: Sequence[str], ranks: int | None, simulate: bool) -> list[str]:
    launch = ["-m", "tileweave", "launch", f"--gpus={ranks}", *["--sim"] * simulate]
    return [*launch, *command] if ranks else list(command)


def recording(mode: str, folder: str) -> dict[str, str]:
    """The variables that have each process of the script leave its entries in `folder`."""
    return {"TILEWEAVE_EXPLAIN_INTO": folder, "TILEWEAVE_EXPLAIN_MODE": mode}


@contextlib.contextmanager
def running(
    command: Sequence[str], environment: Mapping[str, str], **streams: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """The script gets a session of its own, so that its workers can be ended with it."""
    process = subprocess.Popen([sys.executable, *command], env=environment, start_new_session=True, **streams)
    for name in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, signal.default_int_handler)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def leave(folder: str, entry: Entry) -> None:
    path = os.path.join(folder, f"{time.monotonic_ns():020}-{uuid.uuid4().hex}")
    with open(path, "w", encoding="utf-8") as file:
        json.dump(entry, file)
    os.rename(path, f"{path}.json")


def gather(folder: str) -> list[Entry]:
    return [json.loads(path.read_text(encoding="utf-8")) for path in sorted(Path(folder).glob("*.json"))]


def say(message: str) -> None:
    print(f"tileweave: {message}", file=sys.stderr)


def write(output: Path, text: str) -> bool:
    try:
        _core.replace_file(str(output), text.encode(errors="replace"))
    except OSError as error:
        say(f"cannot write {output}: {error.strerror}")
        return False
    say(f"wrote {output}")
    return True
