"""The documents and the tree agree."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def allowed_includes():
    """From the table of layers in the architecture page, with all that each row reaches through others."""
    rows = re.findall(r"^\| `src/(\w+)` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    allowed = {}
    for layer, uses in rows:
        allowed[layer] = {layer}.union(*(allowed[used] for used in re.findall(r"`(\w+)`", uses)))
    return allowed


@pytest.mark.parametrize("folder", sorted(path.name for path in (ROOT / "src").iterdir()))
def test_a_layer_includes_only_what_the_architecture_allows(folder):
    included = {
        layer
        for path in (ROOT / "src" / folder).rglob("*")
        if path.suffix in (".h", ".cpp")
        for layer in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
    }
    assert included <= allowed_includes()[folder]


def test_the_readme_kernel_matches_torch(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "assert_close" in code
    script = tmp_path / "readme.py"
    script.write_text(code)
    runpy.run_path(str(script))


def test_links_between_the_documents_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
