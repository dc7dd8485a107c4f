"""Runs each pass on the cases in the file of its name. docs/testing.md says how to write them."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import Options

from tileweave import CompileError, _core

FOLDER = Path(__file__).parent / "cases"


@dataclass
class Case:
    path: Path
    claim: str
    text: str  # With the file's preamble, and with blank lines for the earlier cases so that line numbers hold.

    def directives(self, name):
        return re.findall(rf"^# {name}\b:? *(.*)", self.text, re.MULTILINE)


def cases_in(path):
    preamble, *bodies = re.split(r"^(?=# CASE: )", path.read_text(), flags=re.MULTILINE)
    for body in bodies:
        yield Case(path, body.partition("\n")[0].removeprefix("# CASE: "), preamble + body)
        preamble += "\n" * body.count("\n")


CASES = [case for path in sorted(FOLDER.glob("*.tw")) for case in cases_in(path)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.path.stem}: {case.claim}")
def test_case(case, tmp_path):
    earlier = " ".join(case.directives("AFTER")).split()
    before = _core.run_passes_on_text(case.text, str(case.path), earlier)

    def run():
        return _core.run_passes_on_text(case.text, str(case.path), [*earlier, case.path.stem])

    if errors := case.directives("ERROR"):
        with pytest.raises(CompileError, match=re.escape(errors[0])):
            run()
    elif case.directives("UNCHANGED"):
        assert run() == before
    else:
        after = run()
        print(after)
        assert after != before
        checks, output = tmp_path / case.path.name, tmp_path / "output"
        checks.write_text(case.text)
        output.write_text(after)
        assert Matcher.from_opts(Options(str(checks), str(output))).run() == 0


def test_every_listed_pass_has_cases():
    assert {case.path.stem for case in CASES} == set(_core.pass_names())


def test_every_pass_has_a_case_that_it_must_leave_alone_or_refuse():
    restrained = {case.path.stem for case in CASES if case.directives("UNCHANGED") or case.directives("ERROR")}
    assert restrained == set(_core.pass_names())
