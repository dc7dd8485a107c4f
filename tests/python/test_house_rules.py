"""The documents and the tree agree."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def allowed_includes():
    """From the table of layers in the architecture page, with all that each row reaches through others."""
    rows = re.findall(r"^\| `src/([\w/]+)` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    allowed = {}
    for layer, uses in rows:
        allowed[layer] = {layer}.union(*(allowed[used] for used in re.findall(r"`([\w/]+)`", uses)))
    return allowed


LAYERS = allowed_includes()
SOURCES = {
    path.relative_to(ROOT / "src"): path.read_text()
    for path in (ROOT / "src").rglob("*")
    if path.suffix in (".h", ".cpp")
}


def layer_of(path):
    (layer,) = (layer for layer in LAYERS if Path(path).is_relative_to(layer))
    return layer


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_what_the_architecture_allows(layer):
    texts = [text for path, text in SOURCES.items() if layer_of(path) == layer]
    assert texts
    included = {layer_of(path) for text in texts for path in re.findall(r'^#include "(.+)"', text, re.MULTILINE)}
    assert included <= LAYERS[layer]


def test_no_common_pass_names_an_instruction_of_a_vendor():
    vendor = re.compile(r"[wW]gmma|TMA|\btma\b|Tma[A-Z]|cp\.async|mma\.sync|(ld|st)matrix|[wW]arpgroup")
    assert [path for path, text in SOURCES.items() if layer_of(path) == "passes" and vendor.search(text)] == []


def test_only_the_facade_includes_the_public_headers():
    headers = sorted((ROOT / "include").rglob("*.h"))
    assert headers
    assert [header.name for header in headers if '#include "' in header.read_text()] == []
    users = {layer_of(path) for path, text in SOURCES.items() if "<tileweave/" in text}
    assert users == {"api/compiler", "api/runtime", "api/simulator"}


def test_links_between_the_documents_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
    prose = {page: re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL) for page in pages}
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", prose[page])]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
