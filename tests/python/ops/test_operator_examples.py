import importlib
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "ops"


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example_matches_torch(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    importlib.import_module(name).main()
    assert "all 4 ranks match" in capsys.readouterr().out


def test_the_contestants_of_the_benchmark_agree(run, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = runpy.run_path(ROOT / "benchmarks" / "operators.py")

    def rank(world):
        me = benchmark["Rank"](world, shrink=128)
        return [set(workload(me)) for workload in benchmark["WORKLOADS"].values()]

    assert all("ours" in names and names & {"copy", "alone"} for names in run(rank, 4)[0])
