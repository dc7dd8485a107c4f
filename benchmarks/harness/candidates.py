"""The candidates of a row: each library call, and each compiler at each of its configurations."""

from typing import NamedTuple

from peer import on_tilelang

from .results import COMPILERS, TILELANG, TILEWEAVE, TRITON


class Candidate(NamedTuple):
    contestant: str
    number: int = 0  # In the contestant's list of configurations.


def configs_of(workload, contestant):
    if contestant == TRITON:
        return workload.triton.configs if workload.triton else []
    return workload.configs if contestant in COMPILERS else [{}]


def candidates_of(workload, compilers, budget):
    """Every compiler that takes part gets as many: `budget`, or the length of the row's shortest list."""
    lengths = {name: len(configs_of(workload, name)) for name in compilers if configs_of(workload, name)}
    count = min(budget, *lengths.values())
    return [Candidate(name, number) for name in lengths for number in range(count)] + [
        Candidate(name) for name in workload.libraries
    ]


def source_of(workload, contestant, folder):
    """The example, imported for tileweave or TileLang, and its arguments."""
    if contestant == TILELANG:
        return on_tilelang(workload.example, workload.arguments, folder)
    return workload.example, workload.arguments


def function_of(workload, candidate, folder):
    """The candidate as a function of the operands. It is compiled unless the cache has it."""
    config = configs_of(workload, candidate.contestant)[candidate.number]
    if candidate.contestant in (TILEWEAVE, TILELANG):
        example, arguments = source_of(workload, candidate.contestant, folder)
        return workload.bind(example.compile(*arguments, **workload.keywords, **config))
    if candidate.contestant == TRITON:
        return lambda *operands: workload.triton.launch(operands, config).run()
    return workload.libraries[candidate.contestant]
