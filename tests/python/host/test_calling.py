from __future__ import annotations

import pickle
import textwrap

import ml_dtypes
import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import Foreign, add, checked, copy_rows, matmul, run_python, scale_in_place
from tileweave._torch import _operators


@pytest.mark.parametrize("n", [0, 1, 127, 129])
def test_one_kernel_serves_every_length(device, n):
    a, b = torch.randn(2, n, device=device)
    torch.testing.assert_close(tileweave.compile(add(), out_idx=-1)(a, b), a + b)


def test_several_outputs_come_back_as_a_list_in_the_order_asked(device):
    @T.prim_func
    def fill(ones: T.Tensor((4,), "int32"), value: T.int64, others: T.Tensor((2, 2), "int64")):
        with T.Kernel(1, threads=32):
            T.fill(ones, 1)
            T.fill(others, value)

    out_idx = [-1, 0]
    results = tileweave.compile(fill, out_idx=out_idx)(2**40)
    assert isinstance(results, list) and out_idx == [-1, 0]
    assert [result.tolist() for result in results] == [[[2**40] * 2] * 2, [1] * 4]
    assert results[0].device.type == device
    assert results[1].resize_(100).shape == (100,)  # Only a tensor that torch allocated itself can grow.


def test_sizes_are_solved_from_dimensions_and_scalars(device):
    batch = T.dynamic("batch")

    @T.prim_func
    def lengths(offsets: T.Tensor((batch + 1,), "int32"), width: T.int32, out: T.Tensor((batch, width), "int32")):  # noqa: F821
        with T.Kernel(batch, width, threads=32) as (row, column):
            out[row, column] = offsets[row + 1] - offsets[row]

    kernel = tileweave.compile(lengths, out_idx=-1)
    offsets = torch.tensor([0, 2, 7], dtype=torch.int32, device=device)
    assert kernel(offsets, 3).tolist() == [[2, 2, 2], [5, 5, 5]]
    with pytest.raises(RuntimeError, match="`out` would have the negative dimension width = -1"):
        kernel(offsets, -1)


def test_only_a_tensor_that_is_never_touched_may_be_none(device):
    n, m = T.dynamic("n, m")

    @T.prim_func
    def optional(bias: T.Tensor((m,), "float32"), x: T.Tensor((n,), "float32")):
        with T.Kernel(n, threads=32) as i:
            x[i] = 1

    kernel, x = tileweave.compile(optional), torch.zeros(3, device=device)
    kernel(None, x)
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="`x` must be a tensor of float32 with shape \\(n,\\), but is None"):
        kernel(x, None)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda b: b.double(), "`b` must have dtype float32, but has float64"),
        (lambda b: b.to(torch.complex64), "`b` must have dtype float32"),
        (lambda b: b[:7], "`b` must have shape \\(n,\\), but has \\(7,\\): dimension 0 must be 8, with n = 8 from `a`"),
        (lambda b: b.view(2, 4), "`b` must have rank 1"),
        (lambda b: b.repeat(2)[::2], "`b` must have strides \\(1,\\), but has \\(2,\\)"),
        (lambda b: 3, "`b` must be a tensor .* but is the integer 3"),
        (lambda b: "text", "`b` must be a tensor .* but is neither"),
    ],
)
def test_a_wrong_argument_is_named_before_any_launch(device, spoil, words):
    a, b, c = torch.ones(3, 8, device=device)
    with pytest.raises(RuntimeError, match=words) as caught:
        tileweave.compile(add())(a, spoil(b), c)
    assert not isinstance(caught.value, tileweave.SimulationError)
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args
    assert c.tolist() == [1] * 8


@pytest.mark.parametrize(("out_idx", "count"), [(None, 2), (None, 4), (-1, 0), (-1, 3)])
def test_a_wrong_count_is_a_value_error(device, out_idx, count):
    kernel, x = tileweave.compile(add(), out_idx=out_idx), torch.ones(8, device=device)
    for _ in range(2):  # The first call takes another path.
        with pytest.raises(ValueError, match=f"add takes . arguments \\(a, b.*\\), but got {count}"):
            kernel(*[x] * count)
        kernel(*[x.clone() for _ in range(3 if out_idx is None else 2)])


def test_a_misaligned_view_compiles_the_general_variant_once(device, compiles):
    kernel = tileweave.compile(copy_rows(), out_idx=-1)
    whole = torch.randn(20, 80, device=device).half()
    assert torch.equal(kernel(whole[:, 8:72]), whole[:, 8:72])
    assert len(compiles) == 1
    for view in (whole[:, 1:65], whole.flatten()[: 20 * 67].view(20, 67)[:, :64]):
        assert torch.equal(kernel(view), view)
    assert [options.general_variant for options in compiles] == [False, True]


@pytest.mark.parametrize("k", [0, 8, 65, 128])
def test_a_dynamic_depth_may_be_empty_or_odd(device, k):
    a, b = torch.randn(64, k, device=device).half(), torch.randn(k, 64, device=device).half()
    kernel = tileweave.compile(matmul(64, 64, T.dynamic("k")), out_idx=-1)
    torch.testing.assert_close(kernel(a, b), a.float() @ b.float(), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("declared", "passed", "returned", "columns"),
    [
        ("float8_e4m3", torch.float8_e4m3fn, torch.float8_e4m3fn, 64),
        ("float8_e5m2", torch.float8_e5m2, torch.float8_e5m2, 64),
        ("bool", torch.uint8, torch.bool, 64),
        ("int4", torch.int32, torch.int8, 128),
        ("float4_e2m1fn", torch.uint8, torch.float4_e2m1fn_x2, 128),
    ],
)
def test_narrow_types_take_their_stand_ins(device, declared, passed, returned, columns):
    raw = torch.randint(0, 2 if declared == "bool" else 100, (16, 64), dtype=torch.uint8, device=device)
    result = tileweave.compile(copy_rows(declared, columns), out_idx=-1)(raw.view(passed))
    assert result.dtype == returned
    assert torch.equal(result.view(torch.uint8), raw)


def test_scratch_carries_data_between_the_kernels_of_a_call(device):
    @T.prim_func
    def reverse(x: T.Tensor((64,), "float32")):
        scratch = T.alloc_global((64,), "float32")
        with T.Kernel(64, threads=32) as i:
            scratch[63 - i] = x[i]
        with T.Kernel(64, threads=32) as i:
            x[i] = scratch[i]

    x = torch.arange(64.0, device=device)
    tileweave.compile(reverse)(x)
    assert x.tolist() == list(range(63, -1, -1))


def test_an_output_finds_its_size_by_name(device):
    @T.prim_func
    def doubled(y: T.Tensor((T.dynamic("n"),), "float32"), x: T.Tensor((T.dynamic("n"),), "float32")):
        with T.Kernel(y.shape[0], threads=1) as i:
            y[i] = 2 * x[i]

    assert tileweave.compile(doubled, out_idx=0)(torch.ones(5, device=device)).tolist() == [2] * 5


def test_a_pointer_takes_a_tensor(device):
    @T.prim_func
    def poke(address: T.ptr):
        with T.Kernel(1, threads=32):
            T.make_tensor(address, (4,), "int32")[2] = 9

    x = torch.zeros(4, dtype=torch.int32, device=device)
    tileweave.compile(poke)(x)
    assert x.tolist() == [0, 0, 9, 0]


def test_a_kernel_follows_addresses_into_tensors_that_it_was_not_given(device):
    @T.prim_func
    def gather(table: T.Tensor((2,), T.ptr), address: T.ptr):
        with T.Kernel(2, threads=32) as bx:
            T.make_tensor(address, (2,), "int32")[bx] = T.make_tensor(table[bx], (4,), "int32")[3]

    sources = [torch.full((4,), value, dtype=torch.int32, device=device) for value in (5, 6)]
    table = torch.tensor([source.data_ptr() for source in sources], device=device)
    out = torch.zeros(4, dtype=torch.int32, device=device)
    _alive_without_memory = torch._efficientzerotensor(4)
    tileweave.compile(gather)(table, out[1:].data_ptr())
    assert out.tolist() == [0, 5, 6, 0]


def test_plain_tensors_go_straight_to_the_launcher(device, monkeypatch):
    monkeypatch.setattr(_operators, "call_through_torch", None)
    # Large blocks of host memory are at high addresses.
    weight, out = (torch.empty(1 << 24, device=device)[:4].fill_(1) for _ in range(2))
    weight, before = torch.nn.Parameter(weight), out._version
    with torch.no_grad():
        tileweave.compile(add())(weight, weight, out)
    tileweave.compile(scale_in_place())(out, np.float32(3))
    assert out.eq(6).all() and out._version == before + 2


def test_any_dlpack_array_will_do(device):
    a, b = torch.randn(2, 100, device=device)
    result = tileweave.compile(add(), out_idx=-1)(Foreign(a), Foreign(b))
    torch.testing.assert_close(torch.from_dlpack(result), a + b)


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [Foreign, lambda tensor: tensor])
def test_a_named_stream_is_used(wrap):
    kernel, x, stream = tileweave.compile(scale_in_place()), torch.zeros(100, device="cuda"), torch.cuda.Stream()
    kernel(x, 1.0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
    kernel(wrap(x), 3.0, stream=stream.cuda_stream)
    stream.synchronize()
    assert x.tolist() == [3] * 100


@pytest.mark.gpu
def test_a_cpu_tensor_is_refused():
    with pytest.raises(RuntimeError, match="`a` must be on a cuda device, but is on cpu"):
        tileweave.compile(add(), out_idx=-1)(torch.ones(4), torch.ones(4))


@pytest.mark.sim
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_numpy_arrays_give_numpy_results(dtype):
    src = np.arange(20 * 80).reshape(20, 80).astype(dtype)[:, 8:72]
    result = tileweave.compile(copy_rows(np.dtype(dtype).name), out_idx=-1)(src)
    assert isinstance(result, np.ndarray) and result.dtype == dtype and result.flags.writeable
    np.testing.assert_array_equal(result, src)


@pytest.mark.sim
def test_a_read_only_array_is_not_written():
    with pytest.raises(RuntimeError, match="`x` must be writeable"):
        tileweave.compile(scale_in_place())(np.frombuffer(bytes(16), np.float32), 2.0)


@pytest.mark.sim
def test_a_failed_assertion_is_told_at_its_line():
    kernel, x = tileweave.compile(checked()), torch.zeros(32, dtype=torch.int32)
    x[7] = 5
    with pytest.raises(tileweave.SimulationError, match=r"host_kernels.py:\d+: .* thread \(7, 0, 0\): too big"):
        kernel(x)
    kernel(x * 0)


@pytest.mark.gpu
def test_a_failed_assertion_on_the_gpu_is_told_before_the_process_ends():
    done = run_python(
        "-c",
        """
        import torch, tileweave, host_kernels
        tileweave.compile(host_kernels.checked())(torch.full((32,), 5, dtype=torch.int32, device="cuda"))
        torch.cuda.synchronize()
        """,
        check=False,
    )
    assert done.returncode != 0 and "assertion failed in block (0, 0, 0)" in done.stderr and "too big" in done.stderr


def test_an_l2_window_changes_no_result(device):
    @T.prim_func
    def double(x: T.Tensor((4096,), "float32")):
        with T.Kernel(32, threads=128) as bx:
            T.annotate_l2_hit_ratio({x: 0.5})
            for i in T.Parallel(128):
                x[bx * 128 + i] *= 2

    kernel, x = tileweave.compile(double), torch.ones(4096, device=device)
    kernel(x)
    assert "persist_in_l2=(x, 0.5)" in kernel.get_host_source()
    assert x.eq(2).all()


@pytest.mark.gpu
def test_code_for_sm_80_runs_on_any_later_gpu():
    a, b = torch.randn(2, 128, 128, device="cuda").half()
    kernel = tileweave.compile(matmul(128, 128, 128), out_idx=-1, target="cuda -arch=sm_80")
    torch.testing.assert_close(kernel(a, b), a.float() @ b.float(), atol=1e-2, rtol=1e-2)


@pytest.mark.sim
def test_python_may_exit_while_a_daemon_thread_simulates(tmp_path):
    (tmp_path / "script.py").write_text(
        textwrap.dedent("""
            import threading, time, numpy, tileweave, tileweave.language as T

            @T.prim_func
            def count(out: T.Tensor((1,), "int64"), iterations: T.int64):
                with T.Kernel(1, threads=1):
                    for i in range(iterations):
                        T.atomic_add(out[0], 1)

            out = numpy.zeros(1, "int64")
            threading.Thread(target=tileweave.compile(count), args=(out, 2**60), daemon=True).start()
            while not out[0]:
                time.sleep(0.01)
        """)
    )
    assert run_python(tmp_path / "script.py", check=False).returncode == 0
