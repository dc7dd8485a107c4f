"""The contest is fair: wrong results are refused, the best is chosen, and one failure spoils nothing else."""

import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import unruly
from harness import contest
from harness.candidates import Candidate, candidates_of
from harness.referee import Referee
from harness.results import COMPILERS, describe
from peer import renamed
from workloads import workloads

X = torch.linspace(1, 2, 1000)
DOUBLING = SimpleNamespace(reference=lambda x: 2 * x, result=lambda y: y, tolerance=1e-3, unchecked=("copy",))


def hold(functions, seconds=None):
    def race(contestants, *_):
        return {candidate: seconds[candidate] if seconds else 1 for candidate in contestants}

    return contest.hold(DOUBLING, list(functions), functions.get, [(X,)], race, 3, lambda _: None)


def test_the_final_has_each_contestants_fastest_and_its_default():
    seconds = {Candidate(name, n): t for name, ts in {"a": (3, 2, 1, 4), "b": (5, 6)}.items() for n, t in enumerate(ts)}
    records = hold(dict.fromkeys(seconds, lambda x: x + x), seconds)
    assert [candidate for candidate, record in records.items() if "seconds" in record] == [("a", 0), ("a", 2), ("b", 0)]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: 2.01 * x,
        lambda x: (2 * x).index_fill(0, torch.tensor([7]), 2.03),
        lambda x: (2 * x).index_fill(0, torch.tensor([7]), torch.nan),
        lambda x: 2 * x[None],
    ],
)
def test_a_wrong_result_is_recorded_and_never_timed(wrong):
    records = hold({Candidate("a", 0): wrong, Candidate("a", 1): lambda x: 2 * x})
    assert list(records["a", 0]) == ["error"]
    assert "wrong result" in records["a", 0]["error"]
    assert "seconds" in records["a", 1]


def test_one_large_value_does_not_hide_errors_in_all_the_small_ones():
    expected = torch.ones(10_000).index_fill(0, torch.tensor([0]), 1000)
    with pytest.raises(ArithmeticError, match="wrong result"):
        contest.check(expected + 0.5, expected, 1e-3)


def test_a_kernel_that_writes_nothing_does_not_inherit_the_last_answer():
    memory = torch.empty_like(X)
    records = hold({Candidate("a"): lambda x: torch.mul(x, 2, out=memory), Candidate("idle"): lambda x: memory})
    assert "seconds" in records["a", 0]
    assert "wrong result" in records["idle", 0]["error"]


def test_a_candidate_that_crashes_hangs_or_breaks_the_gpu_loses_only_its_own_place():
    with Referee(unruly.prepare, unruly.hold, limit=600) as referee:
        assert referee.judge("row", ["first", "crash", "poison", "last"]) == {
            "first": {"seconds": 1},
            "crash": {"error": "it crashed the process"},
            "poison": {"error": "RuntimeError: illegal address"},
            "last": {"seconds": 1},
        }
        assert referee.judge("no operands", ["a"]) == {"a": {"error": "MemoryError: they do not fit"}}
        assert referee.judge("next", ["a"]) == {"a": {"seconds": 1}}
    # Apart, since on a loaded machine any candidate may overrun a short limit.
    with Referee(unruly.prepare, unruly.hold, limit=0.1) as referee:
        assert referee.judge("row", ["hang"]) == {"hang": {"error": "it did not finish"}}


@pytest.mark.parametrize("budget", [1, 4, 100])
def test_every_compiler_gets_the_same_number_of_configurations(budget):
    for workload in workloads():
        names = [candidate.contestant for candidate in candidates_of(workload, COMPILERS, budget)]
        counts = {names.count(name) for name in COMPILERS if name in names}
        assert len(counts) == 1
        assert min(budget, 2) <= counts.pop() <= budget


def test_every_example_has_a_row(request):
    scripts = {path.stem for path in (request.config.rootpath / "examples").glob("*.py")}
    # A tour, a part of others, and two with benchmarks of their own.
    others = {"demo", "online_softmax", "decode_step", "attention_decode_cluster"}
    others |= {"gemm_mxfp8", "gemm_nvfp4"}  # The benchmarks' GPU lacks their instructions.
    assert scripts - {workload.example.__module__ for workload in workloads()} == others


def test_tilelangs_copies_of_the_examples_import_only_modules_that_it_has():
    for module in {inspect.getmodule(workload.example.__wrapped__) for workload in workloads()}:
        source = renamed(Path(module.__file__).read_text())
        imported = set(re.findall(r"^(?:from|import) (tilelang[\w.]*)", source, re.MULTILINE))
        assert "tilelang" in imported and imported <= {"tilelang", "tilelang.language"}, module


def test_a_stored_error_names_no_folder():
    assert describe(OSError("cannot\n open /home/me/build/a.cu")) == "OSError: cannot open a.cu"
