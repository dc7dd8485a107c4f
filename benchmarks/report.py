"""Writes the tables and the chart of docs/performance.md from the results of kernels.py.

    python benchmarks/report.py [results.json]

Only the text between `<!-- begin NAME -->` and `<!-- end NAME -->` changes.
"""

import argparse
import re
from pathlib import Path

from harness import results
from harness.chart import chart
from harness.tables import SECTIONS

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results" / "h100.json"
PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "performance.svg"


def generated_files(path=RESULTS):
    """The text that each file should have."""
    header, rows = results.load(path)
    page = PAGE.read_text()
    for name, section in SECTIONS.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        found = re.search(f"{begin}.*{end}", page, re.DOTALL)
        if not found:
            raise ValueError(f"{PAGE} has no {begin} followed by {end}")
        page = page.replace(found[0], f"{begin}\n\n{section(header, rows)}\n\n{end}")
    return {PAGE: page, CHART: chart(rows)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    try:
        files = generated_files(parser.parse_args().results)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for path, text in files.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
