"""Times the example kernels against the vendor's libraries on this machine's GPU, and times their compiles.

    python benchmarks/kernels.py [--tilelang] [--json results.json] [name ...]

Every contestant's result is checked before it is timed. Names select rows by prefix.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

from peer import PeerFailed, compile_with_tilelang
from timing import race, rotation
from workloads import workloads

import tileweave


def check(name, result, expected, tolerance):
    error = ((result.float() - expected.float()).abs().max() / expected.float().abs().max()).item()
    if not error <= tolerance:
        raise ArithmeticError(f"{name} is wrong: its largest error is {error:.1e} of the largest value")


def compile_times(workload):
    """Milliseconds from the factory's call to CUDA text, and in NVRTC."""
    start = time.perf_counter()
    function = workload.trace()
    tracing = time.perf_counter() - start
    passes = tileweave.lower(function, "cuda", enable_device_compile=True, pass_configs=workload.pass_configs).passes
    nvrtc = sum(record.seconds for record in passes if record.name == "nvrtc")
    return 1e3 * (tracing + sum(record.seconds for record in passes) - nvrtc), 1e3 * nvrtc


def measure(workload, with_tilelang):
    operands = rotation(workload.operands)
    expected = workload.reference(*operands[0])

    def checked(name, function):
        if name not in workload.unchecked:
            check(f"{workload.name} by {name}", workload.result(function(*operands[0])), expected, workload.tolerance)
        return function

    row = {"name": workload.name, "unit": workload.unit}
    contestants = {"tileweave": workload.example.compile(*workload.arguments), **workload.rivals}
    contestants = {name: checked(name, function) for name, function in contestants.items()}
    if with_tilelang:
        try:
            kernel, row["tilelang_compile_ms"] = compile_with_tilelang(workload.example, workload.arguments)
            contestants["TileLang"] = checked("TileLang", kernel)
        except (PeerFailed, ArithmeticError) as error:
            row["tilelang_error"] = str(error)
    row["rates"] = {name: workload.amount / seconds for name, seconds in race(contestants, operands).items()}
    row["own_compile_ms"], row["nvrtc_ms"] = compile_times(workload)
    return row


HEADER = """| Work | tileweave | Library | Ratio | TileLang | Ratio | Compile: ours + NVRTC, ms | TileLang, ms |
|---|---|---|---|---|---|---|---|"""


def table_row(row):
    rates = dict(row["rates"])
    ours, peer = rates.pop("tileweave"), rates.pop("TileLang", None)
    cells = [
        row["name"],
        f"{ours:.0f} {row['unit']}",
        "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()),
        f"{ours / next(iter(rates.values())):.2f}",
        f"{peer:.0f}" if peer else "fails" if "tilelang_error" in row else "",
        f"{ours / peer:.2f}" if peer else "",
        f"{row['own_compile_ms']:.0f} + {row['nvrtc_ms']:.0f}",
        f"{row['tilelang_compile_ms']:.0f}" if peer else "",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tilelang", action="store_true", help="also give each source to TileLang")
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("these benchmarks need a GPU")

    tileweave.disable_cache()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print(HEADER)
    rows = []
    for workload in workloads():
        if not arguments.names or workload.name.startswith(tuple(arguments.names)):
            rows.append(measure(workload, arguments.tilelang))
            print(table_row(rows[-1]), flush=True)
    if arguments.json:
        arguments.json.write_text(
            json.dumps({"version": 1, "gpu": torch.cuda.get_device_name(), "rows": rows}, indent=1)
        )


if __name__ == "__main__":
    main()
