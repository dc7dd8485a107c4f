import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "distributed"


@pytest.mark.parametrize("ranks", [2, 4, 8])
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example_matches_torch(name, ranks, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("TILEWEAVE_RANK_TIMEOUT", "20")
    importlib.import_module(name).main(ranks)
    assert f"all {ranks} ranks match" in capsys.readouterr().out


def test_the_example_in_the_manual_prints_what_it_says(tmp_path, capsys):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "distributed.md").read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(source)
    runpy.run_path(tmp_path / "example.py")
    assert source.endswith(f"# {capsys.readouterr().out}")


def test_the_benchmark_moves_the_right_data_and_its_rings_end(run):
    benchmark = runpy.run_path(ROOT / "benchmarks" / "ranks.py")

    def rank(world):
        contestants = benchmark["checked_contestants"](world, n=10000, laps=3)
        for work in contestants.values():
            world.barrier()
            work()
        return list(contestants)

    assert run(rank, 3)[0] == ["copy", "put_block", "get_block", "hop", "hop by hand"]
