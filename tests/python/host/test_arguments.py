"""An argument is read as what it is, or refused."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch
import tvm_ffi

import tileweave
import tileweave.language as T
from host_kernels import Foreign, add, keep_scalar, run_python, scale_in_place
from tileweave import _core
from tileweave._jit._caller import Caller


def widen(dtype):
    n, stride = T.dynamic("n, stride")

    @T.prim_func
    def widen(x: T.StridedTensor((n,), (stride,), dtype), y: T.Tensor((n,), "float32")):
        with T.Kernel(n, threads=1) as i:
            y[i] = x[i]

    return tileweave.compile(widen, out_idx=-1)


@pytest.mark.parametrize("declared", ["float8_e4m3", "float8_e5m2"])
def test_fnuz_is_not_taken_for_the_type_with_another_bias(device, declared):
    x = torch.ones(2, device=device).to(getattr(torch, f"{declared}fnuz"))
    with pytest.raises(RuntimeError, match=f"`x` must have dtype {declared}, but has {declared}fnuz"):
        widen(declared)(x)
    assert widen(f"{declared}fnuz")(x).tolist() == [1, 1]


def test_lazy_torch_tensors_are_read_by_their_values(device):
    kernel, x = widen("float32"), torch.tensor([1.0, 3.0], device=device)
    assert kernel(x).tolist() == [1, 3]
    assert kernel((x * 1j).conj().imag).tolist() == [-1, -3]
    assert kernel(torch._neg_view(x[:1].expand(3))).tolist() == [-1, -1, -1]
    assert kernel(torch._efficientzerotensor(2, device=device)).tolist() == [0, 0]
    with torch.device(device):
        assert kernel(torch._neg_view(x)).tolist() == [-1, -3]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (torch._neg_view, "is written, but is a negated"),
        (lambda x: torch._efficientzerotensor(4, device=x.device), "is written, but is .* a zero tensor"),
        (lambda x: x.to_sparse(), "must be a dense tensor, but is of layout torch.sparse_coo"),
        (lambda x: x.view(2, 2).to_sparse_csr(), "must be a dense tensor, but is of layout torch.sparse_csr"),
        (lambda x: torch.nested.nested_tensor([x, x]), "must be a dense tensor, but is nested"),
        (lambda x: (x.untyped_storage().resize_(0), x)[1], "has .*no memory"),
        (lambda x: (x[1:], x.untyped_storage().resize_(0))[0], "has .*no memory"),
    ],
)
def test_a_torch_tensor_without_plain_memory_is_not_written(device, spoil, words):
    with pytest.raises(RuntimeError, match=f"scale: `x` {words}"):
        tileweave.compile(scale_in_place())(spoil(torch.ones(4, device=device)), 2.0)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.sim
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.bool_])
@pytest.mark.parametrize("form", [read_only, np.ma.masked_array, lambda x: np.broadcast_to(x[1:], (3,))])
def test_numpy_arrays_of_any_form_are_read(dtype, form):
    x = form(np.array([0, 1], dtype))
    assert widen(np.dtype(dtype).name)(x).tolist() == [float(value) for value in x]


@pytest.mark.sim
def test_the_other_byte_order_is_read_and_not_written():
    x = np.array([1, 3], np.dtype("float32").newbyteorder())
    assert widen("float32")(x).tolist() == [1, 3]
    with pytest.raises(RuntimeError, match="`x` is written, so it must have this machine's byte order"):
        tileweave.compile(scale_in_place())(x, 2.0)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("declared", "array", "words"),
    [
        ("float32", np.ma.masked_array(np.ones(2, "float32"), [False, True]), "has masked elements"),
        ("float32", np.zeros(2, [("x", "f4"), ("tag", "u1")])["x"], "must have strides of whole elements"),
        ("float8_e4m3", np.ones(2, ml_dtypes.float8_e4m3), "has dtype float8_e4m3, which"),
        ("float4_e2m1fn", np.ones(2, ml_dtypes.float4_e2m1fn), "has dtype float4_e2m1fn, which"),
        ("int64", np.zeros(2, "datetime64[s]"), "has dtype datetime64"),
    ],
)
def test_a_numpy_array_that_means_something_else_is_refused(declared, array, words):
    with pytest.raises(RuntimeError, match=f"widen: `x` {words}"):
        widen(declared)(array)


@pytest.mark.sim
def test_a_read_only_dlpack_array_is_read_and_not_written():
    x = Foreign(read_only(np.ones(4, "float32")))
    assert np.from_dlpack(widen("float32")(x)).tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="`x` must be writeable, but this Foreign is read-only"):
        tileweave.compile(scale_in_place())(x, 2.0)


def test_an_array_from_before_dlpack_1_will_do(device):
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.tensor.__dlpack__(stream=stream)

    x = torch.ones(4, device=device)
    tileweave.compile(scale_in_place())(Old(x), 2.0)
    assert x.tolist() == [2] * 4


def test_a_jax_array_is_read_when_it_is_ready_and_never_written(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    size = 4096 if device == "cuda" else 64
    kernel = tileweave.compile(add(), out_idx=-1)
    with jax.default_device(jax.devices(device)[0]):
        ones = jax.numpy.ones((size, size))
        for factor in (1, 2, 3):
            x = (ones @ (ones * factor))[0]
            assert (kernel(x, x) + 1).tolist() == [2 * size * factor + 1] * size
    with pytest.raises(RuntimeError, match="`x` must be writeable"):
        tileweave.compile(scale_in_place())(x, 2.0)


@pytest.mark.gpu
@pytest.mark.parametrize("is_named", [False, True])
def test_a_call_is_ordered_with_the_work_on_cupys_stream(is_named):
    cupy = pytest.importorskip("cupy")
    scale, plus = tileweave.compile(slow_scale()), tileweave.compile(add(), out_idx=-1)
    own, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with own:
        x = cupy.zeros(32, "float32")
        for _ in range(2):  # The first round loads modules, which waits for the GPU.
            with torch.cuda.stream(torch.cuda.ExternalStream(own.ptr)):
                torch.cuda._sleep(100_000_000)
            x.fill(1)
            scale(x, stream=other if is_named else None)
            assert not own.done
            assert (x + 1).tolist() == [4] * 32
            assert cupy.from_dlpack(plus(x, x, stream=other if is_named else None)).tolist() == [6] * 32


@pytest.mark.gpu
def test_a_call_is_ordered_with_a_library_that_does_not_tell_its_stream():
    scale, x = tileweave.compile(slow_scale()), torch.zeros(32, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            torch.cuda._sleep(100_000_000)
            x.fill_(1)
            scale(Foreign(x))
            assert (x + 1).tolist() == [4] * 32


def slow_scale():
    @T.prim_func
    def slow_scale(x: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            value = T.alloc_var("float32", x[T.get_thread_binding()])
            for _ in T.serial(2_000_000):
                value = T.sqrt(value)
            x[T.get_thread_binding()] = 3 * value

    return slow_scale


class OnGpu:
    def __init__(self, stream):
        self.__cuda_array_interface__ = {"stream": stream}

    def __dlpack__(self, stream, max_version):
        self.asked_for = stream
        return np.zeros(1).__dlpack__(max_version=max_version)

    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize(
    ("streams", "chosen", "launched_on", "afterwards"),
    [
        ([7, 7], None, 7, []),
        ([7, 8], None, 7, [("order", 0, 7, 8)]),
        ([7], 9, 9, [("order", 0, 9, 7)]),
        ([7], 0, 1, [("order", 0, 1, 7)]),
        ([None], None, 1, [("wait", 0, 1)]),
        ([None, 7], None, 7, [("wait", 0, 7)]),
    ],
)
def test_streams_are_exchanged_in_both_directions(monkeypatch, streams, chosen, launched_on, afterwards):
    events, arrays = [], [OnGpu(stream) for stream in (streams * 3)[:3]]
    monkeypatch.setattr(_core, "order_streams", lambda *args: events.append(("order", *args)))
    monkeypatch.setattr(_core, "synchronize_stream", lambda *args: events.append(("wait", *args)))

    def note_launch(*inputs):
        events.append(("launch", tvm_ffi.get_raw_stream(tvm_ffi.device("cuda", 0))))

    caller = Caller(_core.StoredVariants(tileweave.compile(add())._caller.artifact.to_bytes()), simulated=False)
    caller.intercept = lambda launch: note_launch
    tileweave.Kernel(caller)(*arrays, stream=chosen)
    assert {array.asked_for for array in arrays} == {launched_on}
    assert events == [("launch", launched_on), *afterwards]


@pytest.mark.parametrize("value", [0, 2**63 - 1, 2**63, 2**64 - 1, np.uint64(2**64 - 2)])
def test_a_uint64_scalar_takes_its_whole_range(device, value):
    out = torch.zeros(1, dtype=torch.uint64, device=device)
    tileweave.compile(keep_scalar("uint64"))(out, value)
    assert out.item() == int(value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint64", -1),
        ("uint64", 2**64),
        ("int64", 2**63),
        ("int32", -(2**70)),
        ("int8", np.int64(128)),
        ("int32", 1.0),
        ("bool", 2),
        ("float32", 1e39),
        ("float64", 10**400),
        ("float16", 65520),
        ("float8_e4m3fn", math.inf),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_scalar_that_does_not_fit_is_refused(device, dtype, value):
    out = torch.empty(1, dtype=getattr(torch, dtype), device=device)
    with pytest.raises(RuntimeError, match=f"`value` must be a number that {dtype} can hold"):
        tileweave.compile(keep_scalar(dtype))(out, value)


@pytest.mark.parametrize(
    ("dtype", "value", "kept"),
    [
        ("float32", 2**70, 2**70),
        ("float16", 65519.0, 65504),
        ("float16", -math.inf, -math.inf),
        ("bool", np.True_, 1),
        ("float32", np.float64(0.5), 0.5),
        ("int32", np.int64(-3), -3),
    ],
)
def test_a_scalar_is_rounded_to_its_type(device, dtype, value, kept):
    out = torch.empty(1, dtype=getattr(torch, dtype), device=device)
    tileweave.compile(keep_scalar(dtype))(out, value)
    assert out.item() == kept


def test_a_condition_on_a_large_uint64_is_not_taken_as_met(device):
    @T.prim_func
    def small(out: T.Tensor((1,), "uint64"), value: T.uint64):
        assert value < 100
        with T.Kernel(1, threads=1):
            out[0] = value

    with pytest.raises(RuntimeError, match=r"`value` is used in .* a condition .* must be below 2\^63"):
        tileweave.compile(small)(torch.empty(1, dtype=torch.uint64, device=device), 2**63)


@pytest.mark.sim
def test_first_calls_may_come_from_several_threads():
    program = """
        import time, numpy, tileweave, host_kernels
        from concurrent.futures import ThreadPoolExecutor
        kernel = tileweave.compile(host_kernels.scale_in_place())
        def call(i):
            time.sleep(0.1 * i)
            kernel(x := numpy.ones(1, "float32"), i)
            return x[0]
        assert list(ThreadPoolExecutor(4).map(call, range(4))) == [0, 1, 2, 3]
    """
    run_python("-c", program)
