"""The text form loses nothing: of a function, or of a kernel between two passes."""

import itertools
import re
import runpy

import pytest

import tileweave
from generated.generator import Generator
from tileweave import _core

PASSES = _core.pass_names()


def dumps_of(function, **options):
    records = tileweave.lower(function, dump_ir=True, **options).passes
    return [record for record in records if record.name in PASSES]


def check_round_trips(function, **options):
    text = function.script()
    assert str(_core.parse_function(text, "function")) == text
    dumps = dumps_of(function, **options)
    assert {dump.name for dump in dumps} == set(PASSES)
    for ir, name in {dump.ir: dump.name for dump in reversed(dumps)}.items():
        assert _core.run_passes_on_text(ir, name, []) == ir, name
    check_resumption(dumps)


def check_resumption(dumps):
    """Text that left something out would still print as it was read, but the next pass would notice."""
    for before, after in itertools.pairwise(dumps):
        follows = PASSES.index(after.name) == PASSES.index(before.name) + 1
        if follows and strategy_in(before.ir) == strategy_in(after.ir):
            assert words_of(_core.run_passes_on_text(before.ir, before.name, [after.name])) == words_of(after.ir)


def strategy_in(text):
    return re.search("^@(strategy .*|recorded)", text, re.MULTILINE)[0]


def words_of(text):
    """The simplifier orders terms by the age of their variables, which the text does not keep."""
    return [sorted(re.findall(r"\w+", line)) for line in text.splitlines()]


@pytest.mark.parametrize("seed", range(20))
def test_a_generated_program_survives_printing_and_parsing(seed, tmp_path):
    case = Generator(seed)
    (tmp_path / "program.py").write_text(case.program.source())
    function = runpy.run_path(str(tmp_path / "program.py"))["main"]
    check_round_trips(function, target=f"sim -arch={case.arch or 'sm_90'}", pass_configs=case.pass_configs)
