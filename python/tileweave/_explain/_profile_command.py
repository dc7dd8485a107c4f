"""`tileweave profile`: runs a script, and gathers a profile of each kernel that it launches."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .._build._report import _html, _trace
from . import _labels, _script

_USAGE = (
    "tileweave profile script.py [-o report.html] [--trace trace.json] [--blocks N] [--records N] [--ranks N] [--sim] "
    "[-- argument ...]"
)


def main(arguments: Sequence[str], environment_for: Callable[[bool], Mapping[str, str]]) -> int:
    """`environment_for(simulate)` is the one in which `tileweave run` starts a script. Returns the exit status."""
    parser = _script.parser_for("profile", _USAGE)
    parser.add_argument("-o", "--output", type=Path, help="also write the page of `explain`, with the timelines")
    parser.add_argument("--trace", type=Path, help="also write a trace that Perfetto opens")
    parser.add_argument("--blocks", type=int, default=16, help="how many blocks of each kernel record (default: 16)")
    parser.add_argument("--records", type=int, default=65536, help="the room that each has (default: 65536)")
    parser.add_argument("--ranks", type=int, help="start so many processes, as `tileweave launch` does")
    parser.add_argument("--sim", action="store_true", help="simulate every kernel")
    options, command = _script.parse(parser, arguments)
    _script.require_positive(parser, options, "blocks", "records", "ranks")
    for output in (options.output, options.trace):
        _script.require_writable(parser, output, options.script)
    if options.output and options.trace and options.output.resolve() == options.trace.resolve():
        parser.error("the page and the trace need a file each")

    with tempfile.TemporaryDirectory(prefix="tileweave-profile-") as folder:
        environment = {
            **environment_for(options.sim),
            **_script.recording("profile", folder),
            "TILEWEAVE_PROFILE_BLOCKS": str(options.blocks),
            "TILEWEAVE_PROFILE_RECORDS": str(options.records),
        }
        command = _script.on_ranks(command, options.ranks, options.sim)
        try:
            with _script.running(command, environment, stdout=sys.stderr) as process:
                ending = f"failed with status {status}" if (status := process.wait()) else ""
        except KeyboardInterrupt:
            ending = "was interrupted"
        entries = sorted(_script.gather(folder), key=lambda entry: entry["trace"]["rank"] or 0)
    script = options.script.name
    if not entries:
        _script.say(f"{script} {ending or 'ended'} before it launched a kernel")
        return 1
    notice = f"{script} {ending}, so any later kernels are missing." if ending else ""
    articles = _labels.articles(entries)
    print("\n\n".join(f"== {label}\n{entry['text']}" for (label, _), entry in zip(articles, entries, strict=True)))
    if options.output and not _script.write(options.output, _html.page(script, articles, notice)):
        return 1
    if options.trace and not _script.write(options.trace, json.dumps(_trace.merged([e["trace"] for e in entries]))):
        return 1
    if notice:
        _script.say(notice)
    return int(bool(ending))
