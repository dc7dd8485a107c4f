import dataclasses
import re
import subprocess
from pathlib import Path

import pytest

from host_kernels import run_python
from tileweave import _core
from tileweave._build import _nvshmem, _toolchain
from tileweave._cli import _doctor
from tileweave._cli._driver_survey import Gpu, Survey

CUDA_12 = Survey((12, 8), [Gpu("H100", 90, 132, 80 << 30, ())])


@pytest.fixture(scope="module")
def doctor(tmp_path_factory):
    """Runs the command on a stand-in driver, with no package that it could lean on."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("stand_in_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    program = """
        import sys
        sys.modules.update(torch=None, tvm_ffi=None, numpy=None)
        from tileweave._cli import main
        main(["doctor"])
    """

    def run(**variables):
        variables |= {"LD_LIBRARY_PATH": str(folder), "NVSHMEM_HOME": str(folder)}
        done = run_python("-c", program, check=False, **variables)
        assert done.stderr == ""
        return done.returncode, re.sub(" +", " ", done.stdout)

    return run


def test_a_healthy_machine_is_described(doctor):
    status, report = doctor()
    assert status == 0
    for line in ("driver ok CUDA 13.0", "GPU 1 ok Stand-in, sm_90, 132 SMs, 80 GiB", "peer access ok", "cache ok"):
        assert line in report
    assert re.search(r"NVRTC ok 1[23]\.\d+ at /.*libnvrtc", report)
    assert re.search(r'NVSHMEM absent .*\n -> .*NVSHMEM_HOME.*"tileweave\[nvshmem]"', report)


@pytest.mark.parametrize(
    ("variables", "expected_status", "words"),
    [
        ({"COUNT": "3"}, 0, "peer access absent none between GPUs 0 and 2, 1 and 2\n -> `nvidia-smi topo"),
        ({"ATOMICS": "0"}, 0, "peer atomics absent none between GPUs 0 and 1\n -> tileweave.ops needs none"),
        ({"MAJOR": "8"}, 0, ", for sm_80\n"),
        ({"MAJOR": "30"}, 1, "does not work for sm_300"),
        ({"STATUS": "100", "CUDA_VISIBLE_DEVICES": ""}, 0, "GPUs absent none\n -> CUDA_VISIBLE_DEVICES is ''"),
        ({"STATUS": "803"}, 1, "driver PROBLEM cuInit gives CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"VERSION": "11080"}, 1, "CUDA 11.8 is too old\n -> install NVIDIA's driver"),
        ({"MAJOR": "7"}, 1, "-> kernels need sm_80 or later"),
        ({"TILEWEAVE_CACHE_DIR": __file__}, 0, "-> set TILEWEAVE_CACHE_DIR"),
        ({"TILEWEAVE_CACHE_LIMIT_MB": "lots"}, 1, "TILEWEAVE_CACHE_LIMIT_MB must be a whole number"),
        ({"TILEWEAVE_DEFAULT_TARGET": "hip"}, 1, "settings PROBLEM unknown target 'hip'"),
        ({"TILEWEAVE_EXECUTION_BACKEND": "fast"}, 1, "-> correct or unset TILEWEAVE_EXECUTION_BACKEND"),
        ({"TILEWEAVE_SIM_SEED": "x"}, 1, "settings PROBLEM TILEWEAVE_SIM_SEED must be a whole number"),
        ({"TILEWEAVE_CACHE_DIR": f"{__file__}/é", "PYTHONIOENCODING": "ascii"}, 0, "/\\xe9/tileweave-v1"),
    ],
)
def test_each_fault_comes_with_its_remedy(doctor, variables, expected_status, words):
    status, report = doctor(**variables)
    assert words in report
    assert status == expected_status


def fail(*arguments):
    raise RuntimeError("no luck")


def test_a_bare_machine_is_told_what_to_install(monkeypatch, capsys):
    def not_installed(name):
        raise _doctor.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(_doctor, "survey", Survey)
    monkeypatch.setattr(_nvshmem, "find", fail)
    monkeypatch.setattr(_core, "nvrtc_version_and_path", fail)
    monkeypatch.setattr(_doctor.metadata, "version", not_installed)
    assert _doctor.main() == 1
    report = capsys.readouterr().out
    for words in ("run on the simulator", '"tileweave[cu13]"', "pip install apache-tvm-ffi", "pip install torch"):
        assert words in report


def test_nvrtc_must_suit_the_driver_and_work(monkeypatch):
    monkeypatch.setattr(_core, "nvrtc_version_and_path", lambda: (1300, "libnvrtc.so.13"))
    too_new = _doctor._nvrtc(CUDA_12)
    assert "too new" in too_new.text and too_new.remedy == 'pip install "tileweave[cu12]"'
    monkeypatch.setattr(_core, "compile", fail)
    assert "does not work for sm_90: no luck" in _doctor._nvrtc(Survey()).text


def test_nvshmem_is_fit_only_if_a_kernel_links_with_it(tmp_path, monkeypatch):
    try:
        installation = _nvshmem.find()
    except RuntimeError:
        pytest.skip("needs NVSHMEM")
    _toolchain.prepare()
    whole = _doctor._nvshmem_library(Survey())
    if "cuda/std" in whole.text:
        pytest.skip("torch has brought NVSHMEM, but not the rest of tileweave[nvshmem]")
    assert (whole.state, whole.text) == ("ok", f"{installation.version} at {installation.folder}")
    monkeypatch.setattr(_nvshmem, "find", lambda: dataclasses.replace(installation, folder=str(tmp_path)))
    broken = _doctor._nvshmem_library(Survey())
    assert broken.state == "absent" and re.search("cannot be linked: .*nvshmem", broken.text)


@pytest.mark.gpu
def test_the_survey_agrees_with_the_runtime():
    surveyed, gpu = _doctor.survey().gpus[0], _core.find_gpu(0)
    assert (surveyed.name, surveyed.multiprocessors) == (gpu.name, gpu.multiprocessors)
    assert _doctor.main() == 0


@pytest.mark.parametrize(("driver", "first"), [(None, "cu13"), (13000, "cu13"), (12080, "cuda_nvrtc")])
def test_the_newest_nvrtc_wheel_that_the_driver_can_run_comes_first(tmp_path, monkeypatch, driver, first):
    for name in ("cuda_nvrtc", "cu13"):
        (tmp_path / "nvidia" / name / "lib").mkdir(parents=True)
    told = []
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    monkeypatch.setattr(_toolchain, "_driver_version", lambda: driver)
    monkeypatch.setattr(_core, "set_cuda_search_paths", lambda libraries, _: told.extend(libraries))
    _toolchain.prepare.__wrapped__()
    assert Path(told[0]).parent.name == first and len(told) == 2
