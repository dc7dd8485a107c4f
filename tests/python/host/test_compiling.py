import signal

import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import add, matmul, run_python


def test_importing_loads_neither_torch_nor_cuda():
    run_python(
        "-c",
        """
        import sys, tileweave, tileweave.language
        assert not {"torch", "tvm_ffi", "numpy"} & set(sys.modules)
        assert "libcuda" not in (maps := open("/proc/self/maps").read()) and "libnvrtc" not in maps
        """,
    )


def test_every_public_name_exists():
    assert all(hasattr(tileweave, name) for name in tileweave.__all__)


@pytest.mark.parametrize("backend", ["auto", "tvm_ffi", "nvrtc", "cython", "ctypes", "dlpack"])
def test_every_backend_runs(device, backend):
    x = torch.ones(4, device=device)
    assert tileweave.compile(add(), -1, backend)(x, x).tolist() == [2] * 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"execution_backend": "metal"}, "valid ones are 'auto', 'tvm_ffi', 'nvrtc'"),
        ({"target": "hip"}, "unknown target 'hip'"),
        ({"target": "cuda -arch=sm_70"}, '"sm_80" or later'),
        ({"target": "cuda -arch"}, "unknown option '-arch'"),
        ({"target": "cuda -mcpu=x"}, "unknown option '-mcpu=x'"),
        ({"out_idx": 3}, "out_idx has 3, but the function has 3 parameters"),
        ({"out_idx": [2, -1]}, "names `c` twice"),
        ({"pass_configs": {"tl.enable_fastmath": True}}, "did you mean 'tl.enable_fast_math'"),
        ({"pass_configs": {"tl.config_index_bitwidth": 16}}, "must be one of 32, 64"),
    ],
)
def test_a_bad_option_is_explained(options, words):
    with pytest.raises(ValueError, match=words):
        tileweave.compile(add(), **options)


@pytest.mark.parametrize("ampere", ["cuda -arch=sm_80", "sim -arch=sm_80", {"kind": "cuda", "arch": "sm_80"}])
def test_any_architecture_compiles_anywhere(ampere, tmp_path):
    tileweave.compile(add(), target=ampere).export_ptx(tmp_path / "new" / "add.ptx")
    assert ".target sm_80" in (tmp_path / "new" / "add.ptx").read_text()


def test_without_a_gpu_auto_simulates_and_cuda_says_what_is_missing():
    done = run_python(
        "-c",
        """
        import tileweave, host_kernels
        assert tileweave.compile(host_kernels.add()).target.simulated
        assert tileweave.compile(host_kernels.add(8), target="auto").target.simulated
        tileweave.compile(host_kernels.add(8), out_idx=[0, 1, 2], target="cuda")()
        """,
        check=False,
        TILEWEAVE_DEFAULT_TARGET="",
        CUDA_VISIBLE_DEVICES="",
    )
    assert done.stderr.count("found no GPU") == 1
    assert "RuntimeError" in done.stderr and "driver" in done.stderr.splitlines()[-1]


def test_pass_configs_and_flags_reach_the_compiler(compiles):
    Key = tileweave.PassConfigKey
    configs = {Key.TL_ENABLE_FAST_MATH: True, "tl.disable_wgmma": 1, Key.TL_PTXAS_REGISTER_USAGE_LEVEL: 6}
    tileweave.compile(add(), pass_configs=configs, compile_flags="-O3 '-DNAME=a b'")
    (options,) = compiles
    assert (options.switches.fast_math, options.switches.wgmma, options.switches.tma) == (True, False, True)
    assert options.flags == ["--ptxas-options=--register-usage-level=6", "-O3", "-DNAME=a b"]


def test_the_postprocessor_edits_the_code_that_runs(device):
    x = torch.zeros(4, device=device)
    function = add(4, dtype="int32", offset=12345)
    tileweave.compile(function, -1)
    try:
        tileweave.register_cuda_postproc_callback(lambda code, target: code.replace("12345", "777"))
        kernel = tileweave.compile(function, -1)
    finally:
        tileweave.register_cuda_postproc(None)
    assert kernel(x.int(), x.int()).tolist() == [777] * 4
    assert "777" in kernel.get_kernel_source()
    assert tileweave.compile(function, -1)(x.int(), x.int()).tolist() == [12345] * 4


def test_lowering_times_and_dumps_each_pass():
    lowered = tileweave.lower(matmul(64, 64, 64), dump_ir=True)
    assert "__global__" in lowered.kernel_source
    assert [(param.dtype, param.shape) for param in lowered.params][-1] == ("float32", [64, 64])
    assert len(lowered.passes) > 3 and all(record.seconds >= 0 for record in lowered.passes)
    assert "a_tile" in lowered.passes[0].ir
    assert not any(record.ir for record in tileweave.lower(matmul(64, 64, 64)).passes)


def test_the_host_source_shows_the_launch():
    source = tileweave.compile(add(), out_idx=-1).get_host_source()
    assert "c = allocate(Tensor((n,), float32" in source and "block=(32, 1, 1)" in source


def too_much_shared_memory():
    @T.prim_func
    def hog(x: T.Tensor((1024, 1024), "float32")):
        with T.Kernel(1):
            tile = T.alloc_shared((1024, 1024), "float32")
            T.copy(x, tile)
            T.copy(tile, x)

    return hog


def test_par_compile_gives_every_kernel_the_flags_of_an_iterator(compiles):
    tileweave.par_compile([add(1), add(2)], compile_flags=iter(["-DN=1"]))
    assert [options.flags for options in compiles] == [["-DN=1"]] * 2


def test_par_compile_keeps_the_order_and_may_skip_failures():
    functions = [add(1), too_much_shared_memory(), add(3)]
    kernels = tileweave.par_compile(functions, ignore_error=True)
    assert [kernel and kernel.params[0].shape for kernel in kernels] == [[1], None, [3]]
    with pytest.raises(tileweave.CompileError, match="shared memory") as caught:
        tileweave.par_compile(functions)
    assert caught.value.file == __file__


@pytest.mark.sim
def test_the_simulators_settings_hold_inside_the_block():
    @T.prim_func
    def racy(winner: T.Tensor((1,), "int32")):
        with T.Kernel(16, threads=32) as bx:
            winner[0] = bx

    kernel = tileweave.compile(racy, out_idx=0)

    def winner(seed):
        with tileweave.simulation(seed=seed, check_races=False):
            return kernel().item()

    assert len({winner(seed) for seed in range(10)}) > 1
    assert winner(3) == winner(3)
    with pytest.raises(tileweave.SimulationError, match="race"):
        kernel()


@pytest.mark.sim
def test_a_signal_interrupts_a_simulation():
    @T.prim_func
    def slow(x: T.Tensor((32,), "float32"), iterations: T.int32):
        with T.Kernel(1000, threads=32) as bx:
            for _ in T.serial(iterations):
                T.atomic_add(x[T.get_thread_binding()], 1)

    kernel, x = tileweave.compile(slow), torch.zeros(32)
    kernel(x, 0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            kernel(x, 2**30)
    finally:
        signal.signal(signal.SIGALRM, previous)
    kernel(x.zero_(), 1)
    assert x.eq(1000).all()


def test_jit_writes_each_kernel_to_the_debug_folder(tmp_path):
    @tileweave.jit(debug_root_path=tmp_path / "kernels")
    def fill(value):
        @T.prim_func
        def main(out: T.Tensor((4,), "int32")):
            with T.Kernel(1):
                T.fill(out, value)

        return main

    kernels = [fill(1), *fill.par_compile([(2,)])]
    assert {path.read_text() for path in tmp_path.glob("kernels/*.cu")} == {k.get_kernel_source() for k in kernels}
    assert {path.read_text() for path in tmp_path.glob("kernels/*.txt")} == {k.prim_func.script() for k in kernels}
