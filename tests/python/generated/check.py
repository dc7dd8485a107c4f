"""Compares a generated program, compiled, with the evaluator. As a script, it runs many seeds or shows one.

PYTHONPATH=tests/python python -m generated.check 0 5000 [--target cuda]
PYTHONPATH=tests/python python -m generated.check 17 --show
"""

import argparse
import os
import pathlib
import runpy
import sys
import tempfile
import warnings

import torch

import tileweave
from evaluator import evaluate
from generated.generator import Generator

MARGIN = 64  # Elements on each side of a tensor, which must not change either.


def _backing(tensor, random):
    count = 2 * MARGIN + tensor.offset + tensor.shape[0] * tensor.strides[0]
    return torch.randint(tensor.low, tensor.high + 1, (count,), generator=random).to(getattr(torch, tensor.dtype))


def _arguments(program, backings):
    pairs = zip(program.tensors, backings, strict=True)
    views = [backing.as_strided(tensor.shape, tensor.strides, MARGIN + tensor.offset) for tensor, backing in pairs]
    return [*views, *program.scalars.values()]


def _describe_difference(tensor, got, wanted):
    wrong = torch.nonzero(got != wanted).flatten()
    first = int(wrong[0])
    rest, indices = first - MARGIN - tensor.offset, []
    for stride in tensor.strides:
        index, rest = divmod(rest, stride)
        indices.append(index)
    return f"{len(wrong)} elements of {tensor.name} differ; at {indices}, {got[first]} should be {wanted[first]}"


def compile_case(case, target, folder):
    path = pathlib.Path(folder) / "generated_program.py"
    path.write_text(case.program.source())
    function = runpy.run_path(str(path))["main"]
    target = f"{target} -arch={case.arch}" if case.arch and "-arch" not in target else target
    return function, tileweave.compile(function, target=target, pass_configs=case.pass_configs)


def check(seed, target, folder):
    case = Generator(seed, with_layouts=True)
    program = case.program
    function, kernel = compile_case(case, target, folder)
    random = torch.Generator().manual_seed(seed)
    expected = [_backing(tensor, random) for tensor in program.tensors]
    actual = [backing.clone().to("cuda" if target.startswith("cuda") else "cpu") for backing in expected]
    evaluate(function, *_arguments(program, expected))
    with tileweave.simulation(seed=seed), warnings.catch_warnings():
        warnings.simplefilter("error")  # Relying on the lockstep of a warp is only a warning.
        kernel(*_arguments(program, actual))
    for tensor, got, wanted in zip(program.tensors, actual, expected, strict=True):
        got, wanted = got.cpu().double(), wanted.double()
        assert torch.equal(got, wanted), _describe_difference(tensor, got, wanted)


def _show(seed, target, folder):
    case = Generator(seed, with_layouts=True)
    print(case.program.source(), case.program.scalars, case.pass_configs, case.arch or "", flush=True)
    print(compile_case(case, target, folder)[1].get_kernel_source())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--target", choices=["sim", "cuda"], default="sim")
    parser.add_argument("--arch", help="such as sm_100, instead of the one that the seed gives")
    parser.add_argument("--show", action="store_true", help="print the program and its CUDA text instead")
    options = parser.parse_args()
    os.environ["TILEWEAVE_VERIFY_PASSES"] = "1"
    tileweave.disable_cache()
    torch.set_num_threads(1)
    target = f"{options.target} -arch={options.arch}" if options.arch else options.target
    failures = 0
    for seed in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                (_show if options.show else check)(seed, target, folder)
            except Exception as error:
                failures += 1
                print(f"seed {seed}: {type(error).__name__}: {str(error).replace(folder + '/', '')}", flush=True)
    print(f"{failures} of {options.count} programs failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
