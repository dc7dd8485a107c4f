import importlib
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples" / "distributed"


@pytest.mark.parametrize("ranks", [2, 4, 8])
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example_matches_torch(name, ranks, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("TILEWEAVE_RANK_TIMEOUT", "20")
    importlib.import_module(name).main(ranks)
    assert f"all {ranks} ranks match" in capsys.readouterr().out
