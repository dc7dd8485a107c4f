"""The results as Markdown. Each function in `SECTIONS` takes the header and the rows."""

import textwrap

from .results import COMPILERS, TILELANG, TILEWEAVE, TRITON, mean_by_example, round_down
from .targets import compile_ratio, targets


def table(titles, lines):
    cells = [titles, ["---"] * len(titles), *lines]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in cells)


def paragraph(text):
    return textwrap.fill(text, 120)


def ratio_cell(ratio):
    return "" if ratio is None else f"**{round_down(ratio)}**" if ratio < 1 else round_down(ratio)


def rate_cell(row, contestant):
    rate = row.rate(contestant)
    return f"{rate:.0f}" if rate else "fails" if contestant in row.contestants else ""


def library_ratio(row):
    return row.ratio(row.libraries[0]) if row.libraries else None


def machine(header, _rows):
    cudnn = header["machine"]["versions"]["cuDNN"]
    spelled = header["machine"]["versions"] | {"cuDNN": f"{cudnn // 10000}.{cudnn // 100 % 100}"}
    versions = ", ".join(f"{name} {version}" for name, version in spelled.items())
    return paragraph(
        f"The measurements are from one {header['machine']['gpu']}, with {versions}. Each compiler was tuned over up "
        f"to {header['budget']} configurations per row, and each figure is the median of {header['samples']} samples."
    )


def target_table(_header, rows):
    def line(target):
        figure = "" if target.figure is None else round_down(target.figure)
        verdict = "not measured" if target.figure is None else "yes" if target.met else "**no**"
        return [target.work, f"{target.goal:.2f} {target.measure}", figure, verdict]

    return table(["Work", "Target", "Measured", "Met"], map(line, targets(rows)))


def speeds(_header, rows):
    rivals = TILELANG, TRITON

    def line(row):
        libraries = "; ".join(f"{name} {row.rate(name):.0f}" for name in row.libraries)
        cells = [row.name, row.unit, rate_cell(row, TILEWEAVE), libraries, ratio_cell(library_ratio(row))]
        for rival in rivals:
            cells += [rate_cell(row, rival), ratio_cell(row.ratio(rival))]
        return cells

    titles, means = ["Work", "Unit", TILEWEAVE, "Libraries", "Ratio"], ["Geometric mean, by example", "", "", "", ""]
    for rival in rivals:
        titles += [rival, "Ratio"]
        means += ["", ratio_cell(mean_by_example(rows, lambda row: row.ratio(rival)))]
    return table(titles, [*map(line, rows), means])


def untuned(_header, rows):
    mean = mean_by_example(rows, lambda row: row.ratio(TILELANG, tuned=False))
    if mean is None:
        return "No example ran with its default configuration on both tileweave and TileLang."
    return paragraph(
        f"Without tuning, the geometric mean of the ratio to TileLang is {round_down(mean)}. Both compilers then use "
        "each example's default configuration, which was chosen for tileweave."
    )


def losses(_header, rows):
    def lost_to(row):
        ratios = {name: row.ratio(name) for name in row.contestants}
        return {name: ratio for name, ratio in ratios.items() if ratio and ratio < 0.98}

    losers = sorted(filter(lost_to, rows), key=lambda row: min(lost_to(row).values()))
    lines = [
        [row.name, "; ".join(f"{round_down(ratio)} of {name}" for name, ratio in lost_to(row).items())]
        for row in losers
    ]
    return table(["Work", "tileweave's speed"], lines) if lines else "None."


def choices(_header, rows):
    def config(row, contestant):
        record = row.best(contestant)
        return ", ".join(map(str, record["config"].values())) if record else ""

    def line(row):
        names = ", ".join(row.contestants[TILEWEAVE][0]["config"])
        times = [f"{seconds:.2f}" for seconds in row.compile_seconds() or ()] or ["", ""]
        return [row.name, names, config(row, TILEWEAVE), config(row, TILELANG), *times, ratio_cell(compile_ratio(row))]

    titles = ["Work", "Parameters", "tileweave's best", "TileLang's best", "tileweave, s", "TileLang, s", "Ratio"]
    return table(titles, map(line, rows))


def failures(_header, rows):
    lines = []
    for row in rows:
        for name, records in row.contestants.items():
            if errors := [record["error"] for record in records if "error" in record]:
                count = f"{len(errors)} of {len(records)}" if name in COMPILERS else "all"
                reason = textwrap.shorten(errors[0], 170, placeholder=" ...").replace("`", "'")
                lines.append([row.name, name, count, f"`{reason}`"])
    return table(["Work", "Contestant", "Dropped", "The first reason"], lines) if lines else "None."


SECTIONS = {
    "machine": machine,
    "targets": target_table,
    "tuned": speeds,
    "untuned": untuned,
    "losses": losses,
    "choices": choices,
    "failures": failures,
}
