"""Scalar instructions give what the PTX manual says, and on a GPU the same bits as on the simulator."""

import numpy as np
import pytest

import raw_cuda
from scalar_instructions import FAMILIES, decode, is_float, samples, width

COUNT = 1024
REGISTERS = {16: ("u16", "h"), 32: ("u32", "r"), 64: ("u64", "l")}


def statement(index, case):
    operands = ", ".join(f"%{i}" for i in range(1 + len(case.inputs)))
    text = case.text if "%0" in case.text else f"{case.text} {operands};"
    result, constraint = REGISTERS[width(case.result)]
    inputs = ", ".join(
        '"{1}"(({0})in[{2} + t])'.format(*REGISTERS[width(kind)], (4 * index + position) * COUNT)
        for position, kind in enumerate(case.inputs)
    )
    return f'{{ {result} d; asm volatile("{text}" : "={constraint}"(d) : {inputs}); out[{index * COUNT} + t] = d; }}'


def execute(cases, target):
    """The bits of each case's inputs and results."""
    inputs = np.zeros((len(cases), 4, COUNT), np.uint64)
    for index, case in enumerate(cases):
        for position, kind in enumerate(case.inputs):
            inputs[index, position] = samples(kind, COUNT, position)
    body = "\n".join(statement(index, case) for index, case in enumerate(cases))
    source = f"KERNEL(const u64* in, u64* out) {{ const u32 t = blockIdx.x * 128 + threadIdx.x;\n{body} }}"
    results = np.zeros((len(cases), COUNT), np.uint64)
    raw_cuda.run(source, target, grid=COUNT // 128, block=128, inputs=inputs, results=results)
    return inputs, results


def agrees(case, got, wanted):
    """For each sample, whether two arrays of floats are equal, or as close as the case allows."""
    relative, absolute = case.tolerance or (0, 0)
    return np.isclose(got, wanted, relative, absolute, equal_nan=True).all(axis=0)


def in_domain(case, inputs):
    inside = np.ones(COUNT, bool)
    for kind, bits in zip(case.inputs, inputs, strict=False):
        inside &= case.limit is None or (abs(decode(kind, bits)) <= case.limit).all(axis=0)
    return inside


def complaint(case, inputs, results, wanted, wrong):
    examples = [
        f"{[hex(x) for x in inputs[: len(case.inputs), i]]} gives {results[i]:#x}, not {wanted(i)}"
        for i in np.flatnonzero(wrong)[:4]
    ]
    return f"{case.text} differs {wrong.sum()} times: {'; '.join(examples)}"


def reference_results(case, inputs):
    """A list for each sample, with an entry for each element of the result."""
    values = [decode(kind, bits).tolist() for kind, bits in zip(case.inputs, inputs, strict=False)]
    domain, rows = in_domain(case, inputs), []
    with np.errstate(all="ignore"):
        for i in range(COUNT):
            row = [case.reference(*(v[e][i] for v in values)) if domain[i] else None for e in range(len(values[0]))]
            rows.append(row[0] if isinstance(row[0], list) else row)
    return rows


def mismatches_with_reference(case, results, wanted):
    specified = np.array([None not in row for row in wanted])
    wanted = [[0 if x is None else x for x in row] for row in wanted]
    if not is_float(case.result):
        return specified & (results != np.array([row[0] % 2 ** width(case.result) for row in wanted], np.uint64))
    got, wanted = decode(case.result, results), np.array(wanted, np.float64).T
    if case.tolerance:
        largest = {16: 65520.0, 32: 2.0**128, 64: np.inf}[width(case.result.partition("x")[0])]
        largest = 2.0**128 if case.result == "bf16" else largest
        wanted = np.where(abs(wanted) >= largest, np.copysign(np.inf, wanted), wanted)
    return specified & ~agrees(case, got, wanted)


@pytest.mark.parametrize("family", FAMILIES)
def test_instructions_compute_what_the_manual_says(target, family):
    cases, complaints = FAMILIES[family], []
    for case, inputs, results in zip(cases, *execute(cases, target), strict=True):
        if case.reference is None:
            continue
        wanted = reference_results(case, inputs)
        if (wrong := mismatches_with_reference(case, results, wanted)).any():
            complaints.append(complaint(case, inputs, results, wanted.__getitem__, wrong))
    assert not complaints, "\n".join(complaints)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_the_simulator_gives_the_bits_that_the_gpu_does(family):
    """Except that one NaN is as good as another, and that division by zero is unspecified."""
    cases, complaints = FAMILIES[family], []
    for case, inputs, simulated, real in zip(cases, *execute(cases, "sim"), execute(cases, "cuda")[1], strict=True):
        wrong = (simulated != real) & in_domain(case, inputs)
        if is_float(case.result):
            ours, theirs = decode(case.result, simulated), decode(case.result, real)
            excused = bool(case.tolerance) | np.isnan(theirs).any(axis=0)
            wrong &= ~(excused & agrees(case, ours, theirs))
        elif case.text.startswith(("div", "rem")):
            wrong &= inputs[1] != 0
        if wrong.any():
            complaints.append(complaint(case, inputs, simulated, lambda i, real=real: hex(real[i]), wrong))
    assert not complaints, "\n".join(complaints)
