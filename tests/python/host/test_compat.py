from host_kernels import run_python

GPU_SCRIPT = """
import multiprocessing, sys
import torch
import tilelang
import tilelang.language as T
import tilelang.testing
from tilelang.profiler import do_bench

@tilelang.jit(out_idx=[-1], target="cuda")
def make(n):
    @T.prim_func
    def double(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                y[i] = x[i] * 2
    return double

@tilelang.testing.requires_cuda
@tilelang.testing.requires_cuda_compute_version_ge(9, 0)
def test_double():
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    for x in (torch.randn(8, device="cuda"), torch.randn(8).cuda(), torch.randn(8).to("cuda:0")):
        assert x.is_cuda
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.testing.assert_close(make(8)(x), x * 2)
    torch.cuda.synchronize()
    assert do_bench(lambda: make(8)(x)) > 0

@tilelang.testing.requires_rocm
def test_elsewhere():
    assert False

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=test_double)
    child.start()
    child.join()
    print(child.exitcode, sys.argv[1:])
    sys.exit(7)
"""

TRANSFERS_SCRIPT = """
import numpy, torch, tileweave
from host_kernels import add

def shares(a, b):
    return a.data_ptr() == b.data_ptr()

host, gpu = torch.ones(4), torch.ones(4, device="cuda")
with torch.device("cuda"):
    by_default = torch.ones(4)
on_gpu = [
    gpu, gpu[1:], gpu + 1, gpu.clone(), torch.cat([gpu, gpu]), gpu.sort().values, host.cuda(), by_default,
    torch.zeros_like(gpu), gpu.new_ones(4), torch.ones(4, device=gpu.device), tileweave.compile(add(), -1)(gpu, gpu),
]
on_host = [host, host * 2, gpu.cpu(), torch.from_numpy(numpy.ones(4, "f")), gpu.new_ones(4, device="cpu")]
host.copy_(gpu)
to_gpu = [
    lambda x: x.cuda(), lambda x: x.to("cuda"), lambda x: x.to(device=0), lambda x: x.to(gpu.device, torch.float32),
    lambda x: x.to(gpu), lambda x: x.type_as(gpu), lambda x: torch.as_tensor(x, device="cuda"),
]
to_host = [lambda x: x.cpu(), lambda x: x.to("cpu"), lambda x: x.to(host.device), lambda x: x.to(host)]
for moves, stay, cross in ((to_gpu, on_gpu, on_host), (to_host, on_host, on_gpu)):
    for m, move in enumerate(moves):
        for i, x in enumerate(stay):
            assert shares(move(x), x), (m, i)
        for i, x in enumerate(cross):
            assert not shares(move(x), x) and move(x).equal(x), (m, i)

for move in (lambda layer: layer.cuda(), lambda layer: layer.to("cuda"), lambda layer: layer.to(gpu.device)):
    layer = torch.nn.Linear(2, 2)
    before = layer.weight.data
    moved = move(layer).weight.data
    assert not shares(before, moved) and shares(moved, move(layer).weight)

assert torch.compile(lambda x: x.cuda() + torch.ones(4, device="cuda"), backend="aot_eager")(host).eq(2).all()
"""


def test_every_old_path_resolves():
    run_python(
        "-c",
        """
        import importlib, pytest, tileweave
        from tileweave.compat._paths import MODULES
        tileweave.compat.install()
        from tilelang.language import dtypes
        for module, names in MODULES.items():
            for name in names.keys() - {"*"}:
                getattr(importlib.import_module(module), name)

        import tilelang, tilelang.language as T, tilelang.tvm.tir
        from tilelang import tvm
        from tilelang.autotuner import *
        from tilelang.carver.arch import CUDA
        assert T is tileweave.language and tilelang.jit is tileweave.jit and autotune is tileweave.autotune
        assert tilelang.__version__ == "0.1.16" and tilelang.utils.tensor.map_torch_type
        assert tvm.DataType("float16").bits == 16 and tvm.tir.const(1, "int8").dtype == "int8"
        assert tilelang.contrib.nvcc.get_target_compute_version(tvm.target.Target("cuda -arch=sm_80")) == "8.0"
        assert CUDA("cuda -arch=sm_80").sm_version == 80
        with pytest.raises(ImportError, match="AMD GPUs"):
            import tilelang.rocm.intrinsics
        with pytest.raises(ImportError):
            import tilelang.no_such_thing
        """,
    )


def test_a_gpu_script_and_its_children_run_on_the_simulator(tmp_path):
    (tmp_path / "script.py").write_text(GPU_SCRIPT)
    done = run_python("-m", "tileweave", "run", "--sim", tmp_path / "script.py", "-m", "a b", "--sim", check=False)
    assert (done.returncode, done.stdout) == (7, "0 ['-m', 'a b', '--sim']\n"), done.stderr
    assert "the times mean nothing" in done.stderr


def test_a_simulated_transfer_copies_just_where_a_real_one_would(tmp_path):
    (tmp_path / "script.py").write_text(TRANSFERS_SCRIPT)
    run_python("-m", "tileweave", "run", "--sim", tmp_path / "script.py")


def test_pytest_runs_as_a_module(tmp_path):
    (tmp_path / "test_script.py").write_text(GPU_SCRIPT)
    done = run_python("-m", "tileweave", "run", "--sim", "-m", "pytest", "-q", "--rootdir", tmp_path, tmp_path)
    assert "1 passed, 1 skipped" in done.stdout


def test_an_installed_tilelang_is_hidden_only_on_request(tmp_path):
    (tmp_path / "tilelang.py").write_text("__version__ = 'real'")
    (tmp_path / "version.py").write_text("import tileweave, tilelang; print(tilelang.__version__)")
    (tmp_path / "late.py").write_text("import tileweave, tilelang; tileweave.compat.install()")
    assert run_python(tmp_path / "version.py").stdout == "real\n"
    assert run_python("-m", "tileweave", "run", tmp_path / "version.py").stdout == "0.1.16\n"
    assert "TileLang itself has been imported" in run_python(tmp_path / "late.py", check=False).stderr
