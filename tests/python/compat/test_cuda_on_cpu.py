"""What a script asks of CUDA itself, under `--sim`."""

import textwrap

import pytest

from host_kernels import run_python

pytestmark = pytest.mark.sim


@pytest.fixture
def simulate(tmp_path):
    def simulate(program):
        (tmp_path / "program.py").write_text(textwrap.dedent(program))
        run_python("-m", "tileweave", "run", "--sim", tmp_path / "program.py")

    return simulate


def test_cuda_python_copies_fills_and_uses_flags(simulate):
    pytest.importorskip("cuda.bindings")
    simulate("""
    import torch, tvm_ffi
    from cuda.bindings import driver, runtime

    def ok(result):
        assert int(result[0]) == 0, result
        return result[-1]

    source = torch.arange(12, dtype=torch.int32, device="cuda").view(3, 4)
    target, flag = torch.zeros_like(source), torch.zeros(1, dtype=torch.int64, device="cuda")
    stream, kind = torch.cuda.Stream(), runtime.cudaMemcpyKind.cudaMemcpyDefault
    with tvm_ffi.use_torch_stream(torch.cuda.stream(stream)):
        torch.cuda._sleep(1000)
        scratch = ok(runtime.cudaMalloc(48))
        ok(runtime.cudaMemcpyAsync(scratch, source.data_ptr(), 48, kind, stream.cuda_stream))
        ok(driver.cuMemsetD32(target.data_ptr(), 9, 12))
        ok(runtime.cudaMemcpy2D(target.data_ptr(), 16, scratch, 16, 8, 3, kind))
        ok(runtime.cudaFree(scratch))
        ok(driver.cuStreamWriteValue64(stream.cuda_stream, flag.data_ptr(), 1 << 40, 0))
        ok(driver.cuStreamWaitValue64(stream.cuda_stream, flag.data_ptr(), 5, 0))
    assert target.tolist() == [[0, 1, 9, 9], [4, 5, 9, 9], [8, 9, 9, 9]] and flag.item() == 1 << 40

    invalid = (runtime.cudaError_t.cudaErrorInvalidValue,)
    assert runtime.cudaMemset(8, 0, 64) == invalid and runtime.cudaFree(scratch) == invalid
    assert runtime.cudaGetLastError() == invalid and ok(runtime.cudaGetLastError()) == 0
    """)


def test_a_repeated_launch_is_simulated_once_and_a_changed_input_is_noticed(simulate):
    simulate("""
    import time, torch, tilelang
    from host_kernels import matmul, scale_in_place

    kernel, (a, b, c) = tilelang.compile(matmul(256, 256, 256)), torch.ones(3, 256, 256, device="cuda")
    a, b = a.half(), b.half()

    def seconds():
        c.zero_()
        start = time.process_time()
        kernel(a, b, c)
        return time.process_time() - start

    seconds()
    a[0, 0] = 2
    first = seconds()
    assert min(seconds() for _ in range(5)) < first / 4
    assert c[:2, 0].tolist() == [257, 256]

    scale, x = tilelang.compile(scale_in_place()), torch.ones(4, device="cuda")
    for factor in (2.0, 2.0, 0.5, 2.0, 3.0):
        scale(x, factor)
    assert x.tolist() == [12] * 4
    """)


def test_the_random_state_of_the_gpu_can_be_saved_and_restored(simulate):
    simulate("""
    import torch

    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng(devices=[0]):
        first = torch.randn(4, device="cuda")
    assert torch.equal(torch.randn(4, device="cuda"), first)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.randn(4, device="cuda"), first)
    """)


def test_a_simulated_gpu_has_the_limits_of_its_architecture(simulate, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_DEFAULT_TARGET", "sim -arch=sm_120")
    simulate("""
    import torch

    gpu = torch.cuda.get_device_properties(0)
    assert (gpu.shared_memory_per_block_optin, gpu.shared_memory_per_multiprocessor) == (99 << 10, 100 << 10)
    assert (gpu.max_threads_per_block, gpu.max_threads_per_multi_processor) == (1024, 1536)
    """)
