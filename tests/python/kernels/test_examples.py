"""Every example checks itself against torch."""

from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[3] / "examples"
SCRIPTS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"demo", "online_softmax"})


@pytest.mark.parametrize("name", SCRIPTS)
def test_example_matches_torch(name, examples, device, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    torch.manual_seed(0)
    examples(name).main()
    assert "match" in capsys.readouterr().out


def test_readme_lists_every_example():
    readme = (EXAMPLES / "README.md").read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f"({path.name})" not in readme] == []
