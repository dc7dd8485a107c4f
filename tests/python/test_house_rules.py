"""The documents and the tree agree."""

import re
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


def test_the_public_headers_and_the_layers_meet_only_in_the_facade():
    headers = sorted((ROOT / "include").rglob("*.h"))
    assert headers
    assert [header.name for header in headers if '#include "' in header.read_text()] == []
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".h", ".cpp")]
    users = {path.relative_to(ROOT / "src").parts[0] for path in sources if "<tileweave/" in path.read_text()}
    assert users == {"api_compiler", "api_runtime", "api_simulator"}


def test_links_between_the_documents_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
    prose = {page: re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL) for page in pages}
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", prose[page])]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
