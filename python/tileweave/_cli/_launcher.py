"""`tileweave launch`."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
from collections.abc import Mapping

from .. import _core

_USAGE = "tileweave launch [--gpus N] [--nodes N --node-rank I] [--sim] script.py [argument ...]"
_DESCRIPTION = "Runs a program once for each rank, under torchrun and as `tileweave run` does."
_SIMULATED_RANKS = 2


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        "launch", usage=_USAGE, help=_DESCRIPTION, description=_DESCRIPTION, allow_abbrev=False
    )
    variable = os.environ.get
    parser.add_argument(
        "--gpus", type=int, default=variable("GPUS") or None, help="ranks on this node (default: all GPUs)"
    )
    parser.add_argument("--nodes", type=int, default=variable("NODES") or 1, help="how many nodes take part")
    parser.add_argument("--node-rank", type=int, default=variable("NODE_RANK") or 0, help="this node's number")
    parser.add_argument("--sim", action="store_true", help="simulate every rank")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    return parser


def _count_gpus() -> int:
    count = 0
    while _core.find_gpu(count) is not None:
        count += 1
    if count == 0:
        raise ValueError("there is no GPU; --sim simulates the ranks")
    return count


def _rendezvous(options: argparse.Namespace, variables: Mapping[str, str]) -> list[str]:
    host = variables.get("ARNOLD_WORKER_0_HOST") or variables.get("MASTER_ADDR")
    port = variables.get("ARNOLD_WORKER_0_PORT") or variables.get("MASTER_PORT")
    if options.nodes == 1 and not port:
        # Any free port will do, so that jobs can run side by side.
        return ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    first_port = (port or "8361").split(",")[0]
    return [f"--node-rank={options.node_rank}", f"--master-addr={host or '127.0.0.1'}", f"--master-port={first_port}"]


def python_arguments(options: argparse.Namespace, variables: Mapping[str, str]) -> list[str]:
    """What to run Python with. Raises ValueError if the options make no sense."""
    if not options.script:
        raise ValueError("name a script")
    ranks = options.gpus if options.gpus is not None else _SIMULATED_RANKS if options.sim else _count_gpus()
    if ranks < 1:
        raise ValueError(f"--gpus must be positive, but is {ranks}")
    if not 0 <= options.node_rank < options.nodes:
        raise ValueError(f"there is no node {options.node_rank} among {options.nodes}")
    arguments = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", f"--nnodes={options.nodes}"]
    arguments += _rendezvous(options, variables) + shlex.split(variables.get("TILELANG_EXTRA_TORCHRUN_ARGS", ""))
    # torchrun would take a script's option for an abbreviation of its own, were it not for the `--`.
    if variables.get("MEMCHECK") != "1":
        return [*arguments, "--", *options.script]
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        raise ValueError("MEMCHECK=1 needs compute-sanitizer, which is not on PATH")
    checked = [sanitizer, "--tool=memcheck", "--error-exitcode=1", sys.executable, *options.script]
    return [*arguments, "--no-python", "--", *checked]
