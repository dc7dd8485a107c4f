"""Reading a report in tests."""

import tileweave


def explain(function, **options):
    return tileweave.compile(function, **options).explain()


def only_kernel(report):
    (kernel,) = report._data.kernels
    return kernel


def said(report, source, kind=None):
    """The remarks on the lines that hold `source`, one on each line, with their advice."""
    return "\n".join(
        f"{remark.text} [{remark.help}]" if remark.help else remark.text
        for kernel in report._data.kernels
        for remark in kernel.remarks
        if source in remark.at.frames[-1][2] and kind in (None, remark.kind.name)
    )


def slow_parts(report):
    """Spills, serialised wgmma and bank conflicts."""
    found = []
    for kernel in report._data.kernels:
        assembled = kernel.assembled
        assert assembled.registers > 0, "the assembler's log was not understood"
        found += [f"{assembled.stack_bytes} bytes of local memory"] * (assembled.stack_bytes > 0)
        found += [f"wgmma is serialised {assembled.why_wgmma_is_serial}"] * bool(assembled.why_wgmma_is_serial)
        found += [f"{each.ways}-way conflict on {each.buffer}" for each in kernel.accesses if each.ways > 1]
    return found
