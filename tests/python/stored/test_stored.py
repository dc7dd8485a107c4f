"""What users have stored stays usable. The files beside this one are named by format version, and never change."""

import shutil
from pathlib import Path

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, random
from tileweave._runtime._library import write_library
from tileweave.autotuner import AutoTuner
from tileweave.utils.tensor import map_torch_type, torch_assert_close

pytestmark = pytest.mark.sim

HERE = Path(__file__).parent
CONFIGS = [{"threads": 32}, {"threads": 64, "pass_configs": {"tl.enable_fast_math": True}}]


@pytest.mark.parametrize("misalignment", [0, 1])
def test_an_artifact_runs_and_keeps_its_checks(misalignment):
    """It has both variants of two launches, with a tensor map, scratch memory and a grid barrier."""
    mirror = tileweave.load(HERE / "artifact-2", "sim")
    x = random(41 * 64, dtype=torch.float16)[misalignment:][: 37 * 64].view(37, 64)
    offsets = torch.arange(38, dtype=torch.int32)
    assert_equal(mirror(x, offsets, 0.5), x.flip(0) * 0.5 + offsets[1:, None])
    with pytest.raises(RuntimeError, match="kernel.py:18: .* the offsets start at zero"):
        mirror(x, offsets + 1, 0.5)
    with pytest.raises(RuntimeError, match="kernel.py:14: too many rows"):
        mirror(x.new_zeros(100, 64), offsets.new_zeros(101), 0.5)


@pytest.mark.parametrize("is_library", [False, True])
def test_code_from_version_2_refuses_the_overlap_that_it_was_not_compiled_for(tmp_path, is_library):
    path = HERE / "artifact-2-in-place"
    if is_library:
        write_library(tmp_path / "chain.so", "sim", path.read_bytes())
    chain = tileweave.load(tmp_path / "chain.so") if is_library else tileweave.load(path, "sim")
    x, y = torch.zeros(2, 5, 128)
    chain(x, y)
    assert y[:, 0].tolist() == [0, 1, 1, 1, 1]
    with pytest.raises(RuntimeError, match="`a` overlaps `b`"):
        chain(x, x)


@pytest.mark.parametrize("name", ["artifact-2-may-alias", "artifact-3"])
@pytest.mark.parametrize("misalignment", [0, 1])
def test_an_artifact_with_code_for_overlap_runs_it(name, misalignment):
    x = torch.zeros(5 * 128 + 1)[misalignment:][: 5 * 128].view(5, 128)
    tileweave.load(HERE / name, "sim")(x, x)
    assert x[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_an_artifact_keeps_its_optional_tensors_and_run_time_shared_sizes():
    flip, x = tileweave.load(HERE / "artifact-4", "sim"), torch.arange(50, dtype=torch.int32)
    assert_equal(flip(x, None, False), x.flip(0))
    assert_equal(flip(x, x, True), [49] * 50)
    with pytest.raises(RuntimeError, match="`bias`"):
        flip(x, None, True)


def double(shape, threads=32):
    """Its text is part of the keys of the stored results."""

    @T.prim_func
    def main(x: T.Tensor(shape, "float32"), y: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=threads):
            for i, j in T.Parallel(*shape):
                y[i, j] = 2 * x[i, j]

    return main


def tuned_in_both_forms():
    function = tileweave.autotune(configs=CONFIGS, rep=5)(tileweave.jit(double, out_idx=[-1]))
    tuner = AutoTuner.from_kernel(lambda threads: double((8, 32), threads), CONFIGS).set_compile_args(out_idx=[-1])
    return [(each.config["threads"], each.latency) for each in (function((4, 64)), tuner.run(warmup=1))]


def tuned_on_a_dynamic_axis():
    """Its text is part of the key of a stored result, which is for 5 rows alone."""

    @tileweave.autotune(configs=CONFIGS, rep=5, ref_prog=torch.neg)
    @tileweave.jit
    def negate(x, scale: float, exact: bool, threads: int = 32):
        rows = T.dynamic("rows")
        x: T.Tensor[(rows,), T.float32]
        y = T.empty((rows,), T.float32)
        with T.Kernel(rows, threads=threads) as row:
            y[row] = x[row] * scale
        return y

    kernel = negate.compile(torch.ones(5), -1.0, exact=True)
    return kernel.config["threads"], kernel.latency


def tuned_with_tileweaves_own_names():
    """Its text is part of the key of a stored result, and so are the names of what it takes from tileweave.

    The record leaves out the hashes of bytecode, which depend on the file's path and on Python's version.
    """
    baseline = tileweave.jit(double, out_idx=[-1])

    @tileweave.autotune(
        configs=CONFIGS,
        rep=5,
        ref_prog=lambda x: baseline((4, 64))(x).to(map_torch_type("float32")),
        manual_check_prog=lambda got, expected: torch_assert_close(got[0], expected[0]),
    )
    @tileweave.jit(out_idx=[-1])
    def for_target(target, threads=32):
        return double((4, 64), threads)

    kernel = for_target(tileweave.Target("sim", "sm_90"))
    return kernel.config["threads"], kernel.latency


def test_tuning_results_are_recalled(tmp_path, monkeypatch):
    shutil.copytree(HERE / "tuning-1", tmp_path / "tileweave-v1")
    monkeypatch.setenv("TILEWEAVE_CACHE_DIR", str(tmp_path))
    assert tuned_in_both_forms() == [(64, 0.25), (64, 0.25)]
    assert tuned_on_a_dynamic_axis() == (64, 0.25)
    assert tuned_with_tileweaves_own_names() == (64, 0.25)
