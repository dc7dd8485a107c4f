import dataclasses

import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import add
from tileweave.autotuner import AutoTuner, set_autotune_inputs
from tileweave.autotuner._measure import Bench

FAST, SLOW = {"iterations": 1}, {"iterations": 3000}
ITERATIONS = {}  # By the text of the function.


def iterations_of(kernel):
    return ITERATIONS.get(str(kernel.prim_func), 1)


@pytest.fixture(autouse=True)
def _time_by_work(target, monkeypatch):
    """A simulated run takes as long as the machine's load makes it, so there a trip counts as a millisecond."""
    measure = Bench._time

    def by_work(bench, profiler, *rest):
        assert measure(bench, profiler, *rest) > 0
        return float(iterations_of(profiler.func))

    if target == "sim":
        monkeypatch.setattr(Bench, "_time", by_work)


def increment(n, iterations=7, step=1):
    """Adds `step` in place, after `iterations` rounds of futile work."""
    if iterations < 0:
        raise ValueError("no negative iterations")

    @T.prim_func
    def increment(x: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                futile = T.alloc_var("float32", x[i])
                for _ in T.serial(iterations):
                    futile = T.sqrt(T.abs(futile) + 1)
                x[i] += T.if_then_else(futile > 0, step, 0)

    ITERATIONS[str(increment)] = iterations
    return increment


def tuned(configs, **options):
    return tileweave.autotune(configs=configs, warmup=1, rep=5, **options)(tileweave.jit(increment))


def test_the_fastest_right_candidate_wins_and_the_others_are_explained(cache, capsys):
    configs = [SLOW, {"iterations": -1}, {"iterations": 1, "step": 2}, {"iterations": 2}]
    kernel = tuned(configs, ref_prog=lambda x: x + 1)(32)
    assert kernel.get_tuner_result()["config"] == {"iterations": 2} and kernel.latency > 0 and kernel.ref_latency > 0
    table = capsys.readouterr().err
    assert "failed: ValueError: no negative iterations" in table and "failed: AssertionError: 32 of 32" in table


def test_the_callers_tensors_are_left_alone(cache, device):
    x = torch.zeros(32, device=device)
    with set_autotune_inputs([x]):
        kernel = tuned([FAST, SLOW], ref_prog=lambda x: x.add_(1))(32)
    assert x.eq(0).all()
    kernel(x)
    assert x.eq(1).all()


def test_a_result_is_stored_for_its_arguments(cache, capsys):
    for n in (32, 32, 16):
        assert tuned([SLOW, FAST])(n).config == FAST
    assert capsys.readouterr().err.count("tuned increment") == 2


def test_a_result_outlasts_an_upgrade_but_not_a_change_of_what_the_function_captures(cache, capsys, monkeypatch):
    def tunes(step):
        function = tileweave.jit(lambda iterations: increment(32, iterations, step))
        tileweave.autotune(configs=[FAST, {"iterations": 2}], warmup=1, rep=5)(function)()
        return "tileweave: tuned" in capsys.readouterr().err

    assert tunes(1)
    monkeypatch.setattr("tileweave._build._toolchain.identity", lambda: "a later build")
    assert [tunes(1), tunes(2), tunes(2)] == [False, True, False]


def test_an_argument_that_does_not_specialize_reuses_the_choice_but_not_the_kernel(cache, capsys):
    function = tuned([SLOW, FAST], do_not_specialize=["n"])
    assert [function(n).params[0].shape for n in (32, 16)] == [[32], [16]]
    assert capsys.readouterr().err.count("tuned increment") == 1


def test_passing_a_tunable_argument_skips_tuning(cache):
    assert tuned(lambda n, *rest: [SLOW, FAST])(32, 5).config is None


def test_an_eager_function_is_tuned_on_its_arguments_and_launched_once(cache, device, capsys):
    @tileweave.autotune(configs=[{"span": 32}, {"span": 64, "pass_configs": {"tl.enable_fast_math": True}}], rep=5)
    @tileweave.jit
    def bump(x, by: T.float32, span: int):
        n = T.dynamic("n")
        x: T.Tensor[(n,), T.float32]
        with T.Kernel(T.ceildiv(n, span), threads=32) as bx:
            for i in T.Parallel(span):
                x[bx * span + i] += by

    x = torch.zeros(100, device=device)
    bump(x, 1.0)
    bump(x, by=2.0)
    assert x.eq(3).all()
    assert capsys.readouterr().err.count("tuned bump") == 1


@pytest.mark.sim
def test_numpy_inputs_are_checked_like_tensors(cache, capsys):
    with set_autotune_inputs(np.zeros(32, np.float32)):
        assert tuned([{"iterations": 1, "step": 2}, SLOW], ref_prog=lambda x: x + 1)(32).config == SLOW
    assert "AssertionError: 32 of 32" in capsys.readouterr().err


def test_a_method_can_be_tuned(cache):
    class Layer:
        width = 32

        @tileweave.autotune(configs=[SLOW, FAST], warmup=1, rep=5)
        @tileweave.jit
        def kernel(self, iterations):
            return increment(self.width, iterations)

    assert Layer().kernel().config == FAST


def test_the_object_form_tells_problems_apart(cache):
    def tune(n):
        tuner = AutoTuner.from_kernel(lambda block: add(n, block), [{"block": 32}, {"block": 64}])
        return tuner.set_compile_args(out_idx=-1).set_profile_args(ref_prog=torch.add).run(warmup=1, rep=5)

    for n in (10, 20):
        result = tune(n)
        assert result.kernel.params[0].shape == [n] and result.libcode == result.kernel.get_kernel_source()
        assert result.table().splitlines()[1].split()[0] == str(result.config["block"])


@pytest.mark.sim
def test_a_candidate_that_takes_too_long_is_dropped(cache, capsys, monkeypatch):
    measure = Bench.latency

    def sparing_the_fast(bench, kernel):
        patient = Bench(dataclasses.replace(bench._method, timeout=1000), bench._call_inputs)
        return measure(patient if iterations_of(kernel) == 1 else bench, kernel)

    monkeypatch.setattr(Bench, "latency", sparing_the_fast)
    assert tuned([FAST, {"iterations": 2**30}], timeout=0.2)(32).config == FAST
    assert "TimeoutError: it took more than 0.2 s" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("configs", "error", "words"),
    [
        ([], ValueError, "no configs"),
        ([{"blocks": 1}], ValueError, "'blocks' is not a parameter of increment"),
        ([{"iterations": -1}], RuntimeError, "every configuration of increment failed"),
    ],
)
def test_bad_configs_are_explained(cache, configs, error, words):
    with pytest.raises(error, match=words):
        tuned(configs)(32)


def test_a_callback_hears_of_each_candidate_and_then_of_the_stored_result(cache):
    def outcomes():
        heard, configs = [], [{"block": 32}, {"block": 0}]
        AutoTuner.from_kernel(lambda block: add(64, block), configs).set_compile_args(-1).run(
            1, 1, on_trial=heard.append
        )
        return sorted((each["status"], each["index"]) for each in heard)

    assert outcomes() == [("compile_error", 1), ("ok", 0)]
    assert [status for status, _ in outcomes()] == ["cache_hit"]
