"""The stored results, and the figures that are read from them.

A file has a "version", the "machine", the "budget", the number of "samples", and "rows". A row has a "name", its
"example" and target "group", the "amount" of work in its "unit" times seconds, and "contestants". Each of those is a
list of records, one for each "config", with "compile_seconds", "heat_seconds", "seconds" and "error" as they apply.
"""

import json
import math
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass

VERSION = 2
COMPILERS = TILEWEAVE, TILELANG, TRITON = "tileweave", "TileLang", "Triton"


def describe(error):
    """One line about an exception, short enough to store, and without this machine's folders."""
    text = re.sub(r"(?:/[\w.-]+){2,}/", "", " ".join(str(error).split()))
    return f"{type(error).__name__}: {text if len(text) <= 400 else f'{text[:200]} ... {text[-200:]}'}"


@dataclass
class Row:
    name: str
    example: str
    group: str
    amount: float
    unit: str
    contestants: dict

    @property
    def libraries(self):
        """Those that ran."""
        return [name for name in self.contestants if name not in COMPILERS and self.rate(name)]

    def best(self, contestant, tuned=True):
        """The record of the heat's winner or, untuned, of the first configuration. None if it was not timed."""
        records = self.contestants.get(contestant, [])
        timed = [record for record in (records if tuned else records[:1]) if "seconds" in record]
        return min(timed, key=lambda record: record["heat_seconds"], default=None)

    def rate(self, contestant, tuned=True):
        record = self.best(contestant, tuned)
        return record and self.amount / record["seconds"]

    def ratio(self, rival, tuned=True):
        """Our speed over the rival's, or None unless both ran."""
        ours, theirs = self.rate(TILEWEAVE, tuned), self.rate(rival, tuned)
        return ours and theirs and ours / theirs

    def compile_seconds(self):
        """Ours and TileLang's: the geometric means over the configurations that both compile, or None."""
        pairs = zip(self.contestants.get(TILEWEAVE, []), self.contestants.get(TILELANG, []), strict=False)
        times = [[record.get("compile_seconds") for record in pair] for pair in pairs]
        return tuple(map(statistics.geometric_mean, zip(*filter(all, times), strict=True))) or None


def mean_by_example(rows, figure):
    """The geometric mean of `figure(row)` where there is one. Each example counts once, however many rows it has."""
    figures = defaultdict(list)
    for row in rows:
        if value := figure(row):
            figures[row.example].append(value)
    return statistics.geometric_mean(map(statistics.geometric_mean, figures.values())) if figures else None


def round_down(ratio):
    """To two places, so that a ratio which misses a target never reads as if it met it."""
    return f"{math.floor(ratio * 100 + 1e-9) / 100:.2f}"


def save(path, header, rows):
    """Replaces the file in one step. Each record takes one line."""
    text = json.dumps({"version": VERSION, **header, "rows": [vars(row) for row in rows]}, indent=1)
    text = re.sub(r'\{\s+"config".*?\n {5}\}', lambda match: json.dumps(json.loads(match[0])), text, flags=re.DOTALL)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text + "\n")
    partial.replace(path)


def load(path):
    """The header and the rows."""
    header = json.loads(path.read_text())
    if (version := header.pop("version", None)) != VERSION:
        raise ValueError(f"{path} has format version {version}, but this reads version {VERSION}")
    return header, [Row(**row) for row in header.pop("rows")]
