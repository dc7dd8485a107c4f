"""One row's contest: every candidate is checked, a short heat picks each contestant's best, and a final times those.

The final also times each contestant's first configuration. No figure comes from the heat, whose winner may be lucky.
"""

import torch

from .results import describe

HEAT_SAMPLES = 5


def tensors_of(value):
    return list(value) if isinstance(value, tuple | list) else [value]


def check(result, expected, tolerance):
    """Both the largest error and the norm of the errors must be small, beside those of `expected`. NaN never is."""
    for found, wanted in zip(tensors_of(result), tensors_of(expected), strict=True):
        if found.shape != wanted.shape:
            raise ArithmeticError(f"wrong result: its shape is {tuple(found.shape)}, not {tuple(wanted.shape)}")
        wanted = wanted.float()
        difference = found.float() - wanted
        for order in (torch.inf, 2):
            error = (torch.linalg.vector_norm(difference, order) / torch.linalg.vector_norm(wanted, order)).item()
            if not error <= tolerance:
                raise ArithmeticError(f"wrong result: its relative error is {error:.1e}")


def spoil(outputs):
    """The allocator will hand this memory to the next candidate, who must not find the answer in it."""
    for tensor in tensors_of(outputs):
        tensor.fill_(torch.nan if tensor.is_floating_point() else 113)


def hold(workload, candidates, load, operand_sets, race, samples, announce):
    """A dict for each candidate: its "error", or else its "heat_seconds" and, if it reached the final, "seconds".

    `load` makes a function of a candidate, and `race` is that of timing.py. `announce` is told who is about to run.
    """
    expected = workload.reference(*operand_sets[0])
    records, functions = {}, {}
    for candidate in candidates:
        announce(candidate)
        try:
            function = load(candidate)
            outputs = function(*operand_sets[0])
            try:
                if candidate.contestant not in workload.unchecked:
                    check(workload.result(outputs), expected, workload.tolerance)
            finally:
                spoil(outputs)
            functions[candidate] = function
        except Exception as error:
            records[candidate] = {"error": describe(error)}
        tensors_of(expected)[0].sum().item()  # Raises, while the blame is still this one's, if the GPU is now unusable.

    heat = race(functions, operand_sets, HEAT_SAMPLES, announce)
    records |= {candidate: {"heat_seconds": seconds} for candidate, seconds in heat.items()}
    final = race({candidate: functions[candidate] for candidate in finalists(heat)}, operand_sets, samples, announce)
    for candidate, seconds in final.items():
        records[candidate]["seconds"] = seconds
    return records


def finalists(heat):
    slowest_first = sorted(heat, key=heat.get, reverse=True)
    best = {candidate.contestant: candidate for candidate in slowest_first}
    return [candidate for candidate in heat if candidate.number == 0 or candidate in best.values()]
