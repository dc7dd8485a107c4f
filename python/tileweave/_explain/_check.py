"""`tileweave check`: runs a script on the simulator under several schedules, and gives one verdict."""

from __future__ import annotations

import functools
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._build._report._listing import plural
from .._errors import SimulationError
from .._jit._program import Program
from . import _script

_USAGE = (
    "tileweave check script.py [--seeds N] [--first-seed N] [--check-nans] [--strict-bounds] [--arch sm_90] "
    "[--ranks N] [--timeout SECONDS] [-- argument ...]"
)


def main(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """`environment` is the one in which `tileweave run --sim` starts a script. Returns the exit status."""
    parser = _script.parser_for("check", _USAGE)
    parser.add_argument("--seeds", type=int, default=10, help="how many schedules to try (default: 10)")
    parser.add_argument("--first-seed", type=int, default=0, help="the seed to start with (default: 0)")
    parser.add_argument("--check-nans", action="store_true", help="also stop where a NaN is made")
    parser.add_argument(
        "--strict-bounds", action="store_true", help="also stop at a loaded index that is out of bounds"
    )
    parser.add_argument("--arch", help="for kernels that name none (default: sm_90)")
    parser.add_argument("--ranks", type=int, help="start so many processes, as `tileweave launch` does")
    parser.add_argument("--timeout", type=float, default=600, help="the seconds that one run may take (default: 600)")
    options, command = _script.parse(parser, arguments)
    _script.require_positive(parser, options, "seeds", "ranks", "timeout")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if seeds[0] < 0 or seeds[-1] >= 2**64:
        parser.error("seeds must be from 0 to 2**64 - 1")
    environment = {**environment, **_script.simulating(parser, options.arch), "TILEWEAVE_SIM_CHECK_RACES": "1"}
    for name in ("check_nans", "strict_bounds"):
        if getattr(options, name):
            environment[f"TILEWEAVE_SIM_{name.upper()}"] = "1"

    kernels: set[str] = set()
    warnings: set[str] = set()
    for seed in seeds:
        seeded = {**environment, "TILEWEAVE_SIM_SEED": str(seed)}
        try:
            failure = _run(_script.on_ranks(command, options.ranks, True), seeded, options.timeout, kernels, warnings)
        except KeyboardInterrupt:
            print(f"FAILED: interrupted under seed {seed}")
            return 130
        if failure:
            own = arguments.index("--") if "--" in arguments else len(arguments)
            again = ["tileweave", "check", *arguments[:own], f"--first-seed={seed}", "--seeds=1", *arguments[own:]]
            print(f"FAILED under seed {seed}: {options.script} {failure}\nTo repeat it: {shlex.join(again)}")
            return 1
    counts = f"{plural(len(kernels), 'kernel')} under {plural(len(seeds), 'seed')}"
    print(f"PASSED: {options.script} ran {counts}" + f", with {plural(len(warnings), 'warning')}" * bool(warnings))
    return 0


def _run(
    command: Sequence[str], environment: Mapping[str, str], timeout: float, kernels: set[str], warnings: set[str]
) -> str:
    """What went wrong, if anything did. The script's own output is shown only then, or for a new warning."""
    with tempfile.TemporaryDirectory(prefix="tileweave-check-") as folder, tempfile.TemporaryFile() as output:
        variables = {**environment, **_script.recording("check", folder)}
        with _script.running(command, variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
            try:
                failure = f"ended with status {status}" if (status := process.wait(timeout)) else ""
            except subprocess.TimeoutExpired:
                failure = f"was stopped after {timeout:g} s (see --timeout)"
        entries = _script.gather(folder)
        kernels.update(entry["kernel"] for entry in entries if "kernel" in entry)
        if reports := [entry["report"] for entry in entries if "report" in entry]:
            failure = f"has a fault:\n{reports[0]}"
        elif not entries:
            failure = failure or "launched no kernel, so nothing was checked"
        output.seek(0)
        text = output.read().decode(errors="replace")
        fresh = set(re.findall(r"RuntimeWarning: (.*)", text)) - warnings
        warnings.update(fresh)
        if failure or fresh:
            print(text, end="", file=sys.stderr, flush=True)
        return failure


def watch(folder: str, program: Program) -> None:
    """In the script's process: notes that the kernel has run, and any fault, even one that the script catches."""
    name = program.artifact.name
    note_launch = functools.cache(lambda key=program.recipe.key or name: _script.leave(folder, {"kernel": key}))

    def intercept(launch: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any) -> Any:
            note_launch()
            try:
                return launch(*args)
            except SimulationError as error:
                _script.leave(folder, {"report": str(error)})
                raise

        return watched

    program.caller.intercept = intercept
