"""The examples, built against the installed CMake package, and artifacts that pass between the two languages."""

import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import matmul

ROOT = Path(__file__).parents[3]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def succeed(*command):
    done = run(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def examples(cpp_package, tmp_path_factory):
    build = tmp_path_factory.mktemp("examples")
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    succeed(
        "cmake", "-S", ROOT / "examples/cpp", "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={cpp_package}", flags
    )
    succeed("cmake", "--build", build, "-j", "1")
    return build


def python_matmul():
    return tileweave.compile(matmul(*T.dynamic("m, n, k")), out_idx=[-1])


def test_the_examples_run_each_others_and_pythons_artifacts(examples, target, device, tmp_path):
    from_cpp, from_python = tmp_path / "cpp.artifact", tmp_path / "python.artifact"
    assert succeed(examples / "gemm", from_cpp).endswith(": right\n")
    python_matmul().export_artifact(from_python)
    for artifact in (from_cpp, from_python):
        loader = examples / ("run_artifact" if target == "cuda" else "simulate_artifact")
        assert succeed(loader, artifact).count(": right\n") == 2
        a, b = torch.randint(-2, 3, (2, 33, 33), device=device).half()
        assert torch.equal(tileweave.load(artifact)(a, b).float(), a.float() @ b.float())

    assert b"wgmma" in from_cpp.read_bytes() or target == "cuda"
    assert "tileweave::compiler" in succeed("nm", "--demangle", examples / "gemm")
    assert not re.search(r"tileweave::(compiler|ir|sim)::", succeed("nm", "--demangle", examples / "run_artifact"))
    without_gpu = run("env", "CUDA_VISIBLE_DEVICES=", examples / "run_artifact", from_cpp)
    assert without_gpu.returncode == 1 and re.search(r"run_artifact.cpp:\d+: .*CUDA", without_gpu.stderr)


def test_the_runtime_alone_gets_through_a_driver_that_runs_nothing(examples, request, tmp_path):
    """The stand-in refuses calls without a context. It keeps memory, but its kernels write nothing."""
    driver = Path(request.config.getoption("--build")).resolve() / "fake_driver"
    if not driver.exists():
        pytest.skip("the stand-in for the driver needs cuda.h")
    python_matmul().export_artifact(tmp_path / "kernel")
    done = run("env", f"LD_LIBRARY_PATH={driver}", examples / "run_artifact", tmp_path / "kernel")
    assert (done.returncode, done.stderr) == (1, "")
    assert re.fullmatch(r"matmul, 200 x 136 x 264, on .*H100.*: WRONG\n", done.stdout)


def test_the_package_has_only_the_public_headers_and_no_path_of_the_checkout(cpp_package):
    installed = sorted(path.relative_to(cpp_package) for path in cpp_package.rglob("*.h"))
    assert installed == sorted(path.relative_to(ROOT) for path in (ROOT / "include").rglob("*.h"))
    assert [path.name for path in cpp_package.rglob("*.cmake") if str(ROOT) in path.read_text()] == []


def test_a_plain_configuration_looks_for_no_python(tmp_path):
    fmt = metadata.distribution("cmeel-fmt").locate_file("cmeel.prefix")  # So that nothing is downloaded.
    succeed("cmake", "-S", ROOT, "-B", tmp_path, f"-Dfmt_ROOT={fmt}")
    cache = (tmp_path / "CMakeCache.txt").read_text()
    assert "CMAKE_BUILD_TYPE:STRING=Release" in cache
    assert not re.search(r"^_?(Python|nanobind|GTest)", cache, re.MULTILINE)


def test_python_refuses_a_damaged_artifact(tmp_path):
    python_matmul().export_artifact(tmp_path / "kernel")
    (tmp_path / "kernel").write_bytes((tmp_path / "kernel").read_bytes()[:-1])
    with pytest.raises(RuntimeError, match="truncated"):
        tileweave.load(tmp_path / "kernel")
