"""`tileweave explain`: runs a script, and gathers the reports that its processes leave."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._build._report import _html
from . import _labels, _script

_USAGE = "tileweave explain script.py [-o report.html] [--arch sm_90] [--patience SECONDS] [-- argument ...]"
_POLL_SECONDS = 0.2


def main(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """`environment` is the one in which `tileweave run --sim` starts a script. Returns the exit status."""
    parser = _script.parser_for("explain", _USAGE)
    parser.add_argument("-o", "--output", type=Path, help="write a page of HTML, instead of text to standard output")
    parser.add_argument("--arch", help="for kernels that name none (default: sm_90)")
    parser.add_argument(
        "--patience", type=float, default=60, help="stop the script after so long without a new kernel (default: 60)"
    )
    options, command = _script.parse(parser, arguments)
    _script.require_writable(parser, options.output, options.script)
    _script.require_positive(parser, options, "patience")
    environment = {**environment, **_script.simulating(parser, options.arch)}
    return _explain(command, environment, options.output, options.patience)


def _explain(command: Sequence[str], environment: Mapping[str, str], output: Path | None, patience: float) -> int:
    script = os.path.basename(command[0])
    with tempfile.TemporaryDirectory(prefix="tileweave-explain-") as folder:
        status, ending = _run(command, {**environment, **_script.recording("explain", folder)}, folder, patience)
        # Every rank, and every repeated compile, leaves the same report.
        entries = list({entry["html"]: entry for entry in _script.gather(folder)}.values())
    if not entries:
        _script.say(f"{script} {ending or 'ended'} before it compiled a kernel")
        return 1
    notice = f"{script} {ending}, so any later kernels are missing." if ending else ""
    if output is None:
        print("\n\n".join(entry["text"] for entry in entries))
    elif not _script.write(output, _html.page(script, _labels.articles(entries), notice)):
        return 1
    if notice:
        _script.say(notice)
    return status


def _run(command: Sequence[str], environment: Mapping[str, str], folder: str, patience: float) -> tuple[int, str]:
    """The status to exit with, and how the script ended if not by finishing."""
    try:
        with _script.running(command, environment, stdout=sys.stderr) as process:  # Standard output is the report's.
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
