"""write_cuda.py FOLDER PROGRAMS: one side of diff_cuda.py. A program that is refused leaves its error instead."""

import runpy
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workloads import workloads

import tileweave
from generated.generator import Generator


def benchmark_rows() -> Iterator[tuple[str, Any]]:
    for row in workloads():
        for number, config in enumerate(row.configs):
            for arch in ("sm_90", "sm_80") if number == 0 else ("sm_90",):

                def lower(row: Any = row, config: Any = config, arch: str = arch) -> Any:
                    function = row.example.get_tir(*row.arguments, **row.keywords, **config)
                    return tileweave.lower(function, target=f"cuda -arch={arch}")

                yield f"{row.name} {number} {arch}", lower


def generated_programs(count: int, scratch: Path) -> Iterator[tuple[str, Any]]:
    for seed in range(count):

        def lower(seed: int = seed) -> Any:
            case, path = Generator(seed), scratch / f"program_{seed}.py"
            path.write_text(case.program.source())
            target = f"cuda -arch={case.arch or 'sm_90'}"
            return tileweave.lower(runpy.run_path(str(path))["main"], target=target, pass_configs=case.pass_configs)

        yield f"generated {seed}", lower


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        for name, lower in [*benchmark_rows(), *generated_programs(int(sys.argv[2]), Path(scratch))]:
            try:
                text = lower().kernel_source
            except tileweave.CompileError as error:
                text = f"{error}\n".replace(scratch, "")
            (folder / f"{name.replace(' ', '_')}.cu").write_text(text)


if __name__ == "__main__":
    main()
