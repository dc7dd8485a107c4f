"""Times the examples on this machine's GPU against cuBLAS, cuDNN and torch, and against Triton and TileLang if they
are installed.

    python benchmarks/kernels.py [--json results.json] [--without TileLang] [--budget N] [row ...]

A row is chosen by the start of its name. docs/performance.md describes the method.
"""

import argparse
import importlib.metadata
import importlib.util
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from harness import gpu, results, tables
from harness.builds import Builds, use_empty_caches
from harness.candidates import candidates_of, configs_of
from harness.referee import Referee
from harness.results import COMPILERS, TILELANG, TILEWEAVE, TRITON
from workloads import workloads

HANG_SECONDS = 12
HOPPER = 90


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, but is {text}")
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("rows", nargs="*")
    add("--list", action="store_true", help="name the rows, and stop")
    add("--json", type=Path, help="where to write the results, after each row")
    add("--without", action="append", default=[], choices=[TILELANG, TRITON, "libraries"], help="may be repeated")
    add("--budget", type=positive, default=4, help="configurations for each compiler and row")
    add("--samples", type=positive, default=21)
    add("--jobs", type=positive, default=max(len(os.sched_getaffinity(0)) - 1, 1), help="compiles at a time")
    add("--compile-only", action="store_true", help="run nothing, and so need no GPU")
    add("--capability", type=positive, default=max(capability_of_gpu(), HOPPER), help="such as 100 for sm_100")
    options = parser.parse_args()

    everything = workloads()
    for prefix in options.rows:
        if not any(workload.name.startswith(prefix) for workload in everything):
            parser.error(f"no row's name starts with {prefix!r}; --list names them")
    options.workloads = [workload for workload in everything if workload.name.startswith(tuple(options.rows) or "")]
    wanted = [name for name in COMPILERS if name not in options.without]
    options.compilers = [name for name in wanted if importlib.util.find_spec(name.lower())]
    if "libraries" in options.without:
        for workload in options.workloads:
            workload.libraries = {}
    if not (options.list or options.compile_only or options.capability == capability_of_gpu() >= HOPPER):
        parser.error(f"timing needs a GPU of sm_{max(options.capability, HOPPER)}; --compile-only needs none")
    return options


def capability_of_gpu():
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (0, 0)
    return 10 * major + minor


def header_of(options):
    versions = {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version(), "torch": torch.__version__}
    versions |= {name: importlib.metadata.version(name) for name in options.compilers if name != TILEWEAVE}
    machine = {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None, "versions": versions}
    return {"machine": machine, "budget": options.budget, "samples": options.samples}


def row_of(workload, records):
    contestants = {}
    for candidate, record in records.items():
        config = configs_of(workload, candidate.contestant)[candidate.number]
        rounded = {key: value if key == "error" else float(f"{value:.5g}") for key, value in record.items()}
        contestants.setdefault(candidate.contestant, []).append({"config": config, **rounded})
    example = workload.example.__name__
    return results.Row(workload.name, example, workload.group, workload.amount, workload.unit, contestants)


def measure(options, folder, judge):
    """Yields the rows. Later ones compile while earlier ones are timed."""
    plan = [(each, candidates_of(each, options.compilers, options.budget)) for each in options.workloads]
    builds = Builds(options.compilers, options.capability, folder, options.jobs)
    try:
        futures = {
            (workload.name, candidate): builds.start(workload.name, candidate)
            for workload, candidates in plan
            for candidate in candidates
            if candidate.contestant in COMPILERS
        }
        for workload, candidates in plan:
            built = {each: futures.get((workload.name, each)) for each in candidates}
            records = {each: future.result() if future else {} for each, future in built.items()}
            timed = judge(workload.name, [each for each in candidates if "error" not in records[each]])
            yield row_of(workload, {each: records[each] | timed.get(each, {}) for each in candidates})
    finally:
        builds.shutdown(cancel_futures=True)


def record(options, rows):
    header, done, start = header_of(options), [], time.monotonic()
    for row in rows:
        done.append(row)
        if options.json:
            results.save(options.json, header, done)
        rates = ", ".join(f"{name} {row.rate(name):.0f}" for name in row.contestants if row.rate(name))
        print(f"[{time.monotonic() - start:3.0f} s] {row.name}: {rates or 'not timed'}", flush=True)
    for section in ("failures",) if options.compile_only else ("failures", "tuned", "targets"):
        print(f"\n{section.capitalize()}\n\n{tables.SECTIONS[section](header, done)}")


def main():
    options = parse_options()
    if options.list:
        print(*(workload.name for workload in options.workloads), sep="\n")
        return
    with tempfile.TemporaryDirectory() as folder:
        use_empty_caches(folder, options.capability)
        if options.compile_only:
            record(options, measure(options, folder, lambda *_: {}))
            return
        prepare, hold = partial(gpu.prepare, options.compilers), partial(gpu.hold, folder, options.samples)
        with Referee(prepare, hold, HANG_SECONDS) as referee:
            record(options, measure(options, folder, referee.judge))


if __name__ == "__main__":
    main()
