"""`tileweave explain`: runs a script, and gathers the reports that its processes leave."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .. import _core
from .._base._target import resolve_target
from .._build._report import _html
from .._build._report._markup import Markup

_USAGE = "tileweave explain script.py [-o report.html] [--arch sm_90] [--patience SECONDS] [-- argument ...]"
_POLL_SECONDS = 0.2


def main(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """`environment` is the one in which `tileweave run --sim` starts a script. Returns the exit status."""
    parser = argparse.ArgumentParser("tileweave explain", _USAGE, allow_abbrev=False)
    parser.add_argument("script", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="write a page of HTML, instead of text to standard output")
    parser.add_argument("--arch", help="for kernels that name none (default: sm_90)")
    parser.add_argument(
        "--patience", type=float, default=60, help="stop the script after so long without a new kernel (default: 60)"
    )
    own = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = parser.parse_known_args(arguments[:own])
    if unknown:
        parser.error(f"the script's own arguments go after --, as in: -- {shlex.join(unknown)}")
    if not options.script.exists():
        parser.error(f"{options.script} does not exist")
    if options.output and not _is_writable(options.output):
        parser.error(f"cannot write {options.output}")
    if options.output and options.output.resolve() == options.script.resolve():
        parser.error("the report would overwrite the script")
    if not options.patience > 0:
        parser.error(f"--patience must be positive, but is {options.patience:g}")
    if options.arch:
        try:
            environment = {
                **environment,
                "TILEWEAVE_DEFAULT_TARGET": str(resolve_target({"kind": "sim", "arch": options.arch})),
            }
        except ValueError as error:
            parser.error(str(error))
    command = [str(options.script.absolute()), *arguments[own + 1 :]]
    return _explain(command, environment, options.output, options.patience)


def _is_writable(file: Path) -> bool:
    if os.path.exists(file):
        return not file.is_dir() and os.access(file, os.W_OK)
    return os.path.isdir(file.parent) and os.access(file.parent, os.W_OK)


def _explain(command: Sequence[str], environment: Mapping[str, str], output: Path | None, patience: float) -> int:
    script = os.path.basename(command[0])
    with tempfile.TemporaryDirectory(prefix="tileweave-explain-") as folder:
        status, ending = _run(command, {**environment, "TILEWEAVE_EXPLAIN_INTO": folder}, folder, patience)
        entries = [json.loads(path.read_text(encoding="utf-8")) for path in sorted(Path(folder).glob("*.json"))]
    # Every rank, and every repeated compile, leaves the same report.
    entries = list({entry["html"]: entry for entry in entries}.values())
    if not entries:
        _say(f"{script} {ending or 'ended'} before it compiled a kernel")
        return 1
    notice = f"{script} {ending}, so any later kernels are missing." if ending else ""
    if output is None:
        print("\n\n".join(entry["text"] for entry in entries))
    else:
        articles = [(entry["label"], Markup(entry["html"])) for entry in entries]
        try:
            _core.replace_file(str(output), _html.page(script, articles, notice).encode(errors="replace"))
        except OSError as error:
            _say(f"cannot write {output}: {error.strerror}")
            return 1
        _say(f"wrote {output}")
    if notice:
        _say(notice)
    return status


def _say(message: str) -> None:
    print(f"tileweave: {message}", file=sys.stderr)


def _run(command: Sequence[str], environment: Mapping[str, str], folder: str, patience: float) -> tuple[int, str]:
    """The status to exit with, and how the script ended if not by finishing."""
    # Standard output is the report's. The script gets a session of its own so that its workers can be ended with it.
    process = subprocess.Popen([sys.executable, *command], env=environment, stdout=sys.stderr, start_new_session=True)
    for name in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, signal.default_int_handler)
    try:
        reports, deadline = 0, time.monotonic() + patience
        while process.poll() is None:
            if (count := len(os.listdir(folder))) > reports:
                reports, deadline = count, time.monotonic() + patience
            if time.monotonic() > deadline:
                return 0, f"was stopped after {patience:g} s without a new kernel (see --patience)"
            time.sleep(_POLL_SECONDS)
        return (1, f"failed with status {process.returncode}") if process.returncode else (0, "")
    except KeyboardInterrupt:
        return 1, "was interrupted"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
