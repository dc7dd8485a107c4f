"""Parses the command line, and starts the subcommand."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .._base._files import PACKAGE_FOLDER
from .._core import version
from . import _cache_command, _doctor, _launcher

_RUN_USAGE = "tileweave run [--sim] (script.py | -m module) [argument ...]"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="tileweave", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tileweave {version}")
    commands = parser.add_subparsers(dest="command", required=True)

    description = "Runs a Python program in which, as in the processes it starts, `import tilelang` gives tileweave."
    run = commands.add_parser("run", usage=_RUN_USAGE, help=description, description=description, allow_abbrev=False)
    run.add_argument("--sim", action="store_true", help='simulate every kernel, and keep torch\'s "cuda" on the CPU')
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, such as pytest")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")

    launch = _launcher.add_parser(commands)
    _doctor.add_parser(commands)
    _cache_command.add_parser(commands)

    commands.add_parser("explain", help="Shows what the compiler does with a script's kernels. Needs no GPU.")
    commands.add_parser("profile", help="Shows where a script's kernels work and wait.")
    commands.add_parser("check", help="Runs a script on the simulator under several schedules. Needs no GPU.")

    # Reports quote paths and source, which the terminal's encoding may not cover.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] == "explain":
        from .._explain import _command

        sys.exit(_command.main(words[1:], _environment(simulate=True)))
    if words and words[0] == "profile":
        from .._explain import _profile_command

        sys.exit(_profile_command.main(words[1:], _environment))
    if words and words[0] == "check":
        from .._explain import _check

        sys.exit(_check.main(words[1:], _environment(simulate=True)))
    options = parser.parse_args(argv)
    if options.command == "doctor":
        sys.exit(_doctor.main())
    if options.command == "cache":
        sys.exit(_cache_command.main(options.action))
    if options.command == "launch":
        try:
            arguments = _launcher.python_arguments(options, os.environ)
        except ValueError as error:
            launch.error(str(error))
        _run(arguments, options.sim)
    if not options.module and not options.script:
        run.error("name a script, or a module with -m")
    _run(["-m", *options.module, *options.script] if options.module else options.script, options.sim)


def _environment(simulate: bool) -> dict[str, str]:
    # Python imports the sitecustomize in this folder before anything else, in child processes too.
    startup = os.path.join(PACKAGE_FOLDER, "compat", "_startup")
    environment = dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, environment.get("PYTHONPATH")]))
    if simulate:
        environment["TILEWEAVE_SIMULATE"] = "1"
    return environment


def _run(python_arguments: Sequence[str], simulate: bool) -> NoReturn:
    os.execve(sys.executable, [sys.executable, *python_arguments], _environment(simulate))
