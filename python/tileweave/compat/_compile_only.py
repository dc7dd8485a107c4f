"""`python -m tilelang.tools.compile_only`: the CUDA text of a script's first kernel."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence

from .._base._files import write_file
from .._jit._compile import lower
from .._jit._function import JITFunction
from ..language import PrimFunc


def compile_kernel_source(func: PrimFunc, target: object = "cuda") -> str:
    return lower(func, target).kernel_source


def _first_function(path: str) -> PrimFunc:
    """The script's main block does not run. A jit function is traced with its defaults."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    for value in runpy.run_path(path).values():
        if isinstance(value, PrimFunc | JITFunction):
            return value if isinstance(value, PrimFunc) else value.get_tir()
    raise ValueError(f"{path} has no T.prim_func and no jit function at its top level")


def cli_main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tilelang.tools.compile_only", description="Needs no GPU.")
    parser.add_argument("input_file", help="a script that defines a kernel")
    parser.add_argument("--output_file", required=True, help="where to write the CUDA text")
    parser.add_argument("--target", default="cuda", help='such as "cuda -arch=sm_80"')
    options = parser.parse_args(argv)
    if os.path.realpath(options.input_file) == os.path.realpath(options.output_file):
        parser.error("the output would replace the script")
    try:
        write_file(options.output_file, compile_kernel_source(_first_function(options.input_file), options.target))
    except (OSError, TypeError, ValueError) as error:
        print(f"compile_only: {error}", file=sys.stderr)
        return 1
    return 0
