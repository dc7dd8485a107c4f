"""Kernels under torch's tracers, transforms and tensor subclasses."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tileweave
import tileweave.language as T
from host_kernels import add, chain, checked, keep_scalar, run_python, scale_in_place

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

HAS_TORCHSCRIPT = hasattr(torch.jit, "trace")  # Later releases of torch lack it.


@tileweave.jit
def scaled(x, factor: T.float32):
    n = T.dynamic("n")
    x: T.Tensor[(n,), T.float32]
    y = T.empty((n,), "float32")
    with T.Kernel(T.ceildiv(n, 32), threads=32) as bx:
        for i in T.Parallel(32):
            y[bx * 32 + i] = x[bx * 32 + i] * factor
    return y


@pytest.fixture(params=["eager function", "factory", "library"])
def double(request, tmp_path):
    if request.param == "eager function":
        return lambda x: scaled(x, 2.0)
    if request.param == "factory":
        factory = tileweave.jit(add, out_idx=-1)
        return lambda x: factory(x.shape[0])(x, x)
    tileweave.compile(add(), out_idx=-1).export_library(tmp_path / "add.so")
    kernel = tileweave.load(tmp_path / "add.so")
    return lambda x: kernel(x, x)


@pytest.fixture
def mesh(device):
    from torch.distributed.device_mesh import init_device_mesh

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield init_device_mesh(device, (1,))
    torch.distributed.destroy_process_group()


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_fake_and_meta_tensors_give_their_like(device, double):
    with FakeTensorMode():
        fake = torch.empty(40, device=device)
        inside = double(fake)
    for result in (inside, double(fake)):
        assert isinstance(result, FakeTensor) and result.shape == (40,) and result.device.type == device
    meta = double(torch.empty(40, device="meta"))
    assert meta.is_meta and meta.shape == (40,)


def test_a_real_tensor_is_not_left_unwritten_beside_a_meta_one(device):
    meta = torch.empty(4, device="meta")
    with pytest.raises(RuntimeError, match="must be on one device"):
        tileweave.compile(add())(meta, meta, torch.empty(4, device=device))


def test_a_subclass_is_asked_for_its_values(device, mesh):
    from torch.distributed._functional_collectives import all_reduce
    from torch.distributed.tensor import Shard, distribute_tensor

    class Tagged(torch.Tensor):
        pass

    x = torch.ones(8, device=device)
    assert scaled(x.as_subclass(Tagged), 2.0).tolist() == [2] * 8
    assert scaled(all_reduce(x, "sum", mesh), 2.0).tolist() == [2] * 8
    pending = all_reduce(x, "sum", mesh)
    tileweave.compile(scale_in_place())(pending, 3.0)
    assert pending.tolist() == [3] * 8
    with pytest.raises(TypeError, match="`x` is a DTensor"):
        scaled(distribute_tensor(x, mesh, [Shard(0)]), 2.0)


def test_vmap_launches_for_each_member(device, double):
    x = torch.randn(3, 4, device=device)
    assert torch.equal(torch.vmap(double)(x), 2 * x)
    assert torch.equal(torch.vmap(double, in_dims=1)(x), 2 * x.T)


def test_vmap_writes_only_what_is_batched(device):
    kernel, x, out = tileweave.compile(add()), torch.randn(3, 4, device=device), torch.empty(3, 4, device=device)
    torch.vmap(lambda x, out: (kernel(x, x, out), out)[1])(x, out)
    assert torch.equal(out, 2 * x)
    with pytest.raises(RuntimeError, match="`c` is written, so under vmap it must be batched"):
        torch.vmap(lambda x: kernel(x, x, out[0]))(x)


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "make_fx before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "make_fx on symbols": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
    "export": lambda function, x: torch.export.export(Model(function), (x,)).module(),
    "strict export": lambda function, x: torch.export.export(Model(function), (x,), strict=True).module(),
    "functional export": lambda function, x: torch.export.export(Model(function), (x,)).run_decompositions().module(),
    "jit.trace": lambda function, x: torch.jit.trace(function, x),
    "compile": lambda function, x: torch.compile(function, fullgraph=True, backend=backend_for(x)),
}


def backend_for(x):
    return "inductor" if x.is_cuda else "aot_eager"


@pytest.fixture(params=TRACERS)
def trace(request):
    if request.param == "jit.trace" and not HAS_TORCHSCRIPT:
        pytest.skip("needs TorchScript")
    torch.compiler.reset()
    return TRACERS[request.param]


def test_a_trace_keeps_results_and_writes(device, trace):
    in_place = tileweave.compile(scale_in_place())

    def program(x):
        y = scaled(x, 2.0)
        in_place(y, 3)
        return y + 1

    traced = trace(program, torch.ones(4, device=device))
    assert traced(torch.full((4,), 5.0, device=device)).tolist() == [31] * 4


def test_a_trace_has_no_backward_pass_either(device, trace):
    traced = trace(lambda x: x + scaled(x, 2.0), torch.ones(4, device=device))
    with pytest.raises(RuntimeError, match="has no backward pass"):
        traced(torch.ones(4, device=device, requires_grad=True)).sum().backward()


def test_a_trace_keeps_arguments_that_are_one_tensor(device, trace):
    kernel = tileweave.compile(chain())

    def program(x):
        y = x + 0
        kernel(y, y)
        return y

    x = torch.zeros(80, 64, device=device)
    assert trace(program, x)(x)[::16, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_trace_keeps_a_large_uint64(device, trace):
    kernel = tileweave.compile(keep_scalar("uint64"), out_idx=0)
    x = torch.ones(1, device=device)
    assert trace(lambda x: (x + 1, kernel(2**64 - 1)), x)(x)[1].item() == 2**64 - 1


@pytest.mark.sim
def test_a_trace_keeps_kernels_that_only_print_and_in_their_order(trace, capfd):
    @tileweave.jit
    def say(value: T.int32):
        with T.Kernel(1, threads=1):
            T.print(value, "said")

    @tileweave.jit
    def say_and_return(x):
        x: T.Tensor[(1,), T.int32]
        y = T.empty((1,), "int32")
        with T.Kernel(1, threads=1):
            T.print(x[0], "said")
            y[0] = 0
        return y

    def program(x):
        say(101)
        say_and_return(x)
        say_and_return(x)
        say(303)
        return x + 1

    traced = trace(program, torch.zeros(1, dtype=torch.int32))
    capfd.readouterr()
    traced(torch.tensor([202], dtype=torch.int32))
    assert [line[-3:] for line in capfd.readouterr().out.splitlines()] == ["101", "202", "202", "303"]


@pytest.mark.sim
def test_a_trace_keeps_an_assertion(trace):
    kernel, x = tileweave.compile(checked()), torch.zeros(32, dtype=torch.int32)
    traced = trace(lambda x: (kernel(x + 1), x - 1)[1], x)
    with pytest.raises(RuntimeError, match="too big"):
        traced(x + 9)


def test_compile_keeps_views_of_one_tensor_together(device):
    kernel, x = tileweave.compile(chain()), torch.zeros(96, 64, device=device)
    torch.compile(lambda x: kernel(x[:80], x[:80]), fullgraph=True, backend=backend_for(x))(x)
    assert x[::16, 0].tolist() == [0, 1, 2, 3, 4, 0]


def test_compile_keeps_a_write_through_a_table_of_addresses(device):
    @T.prim_func
    def poke(table: T.Tensor((1,), T.ptr)):
        with T.Kernel(1, threads=1):
            T.make_tensor(table[0], (1,), "int32")[0] = 9

    kernel, x = tileweave.compile(poke), torch.zeros(1, dtype=torch.int32, device=device)
    table = torch.tensor([x.data_ptr()], device=device)
    torch.compile(lambda table: (kernel(table), table + 1)[1], fullgraph=True, backend=backend_for(x))(table)
    assert x.item() == 9


def test_compile_keeps_a_barrier_between_ranks(target):
    @T.prim_func
    def barrier(x: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            T.barrier_all()

    def rank(world):
        kernel, x = tileweave.compile(barrier), torch.zeros(1, dtype=torch.int32, device=world.device)

        def step(x):
            kernel(x)
            return x + 1

        step(x).item()  # Loading torch's own kernel would wait for the other rank's.
        return (torch.compile(step, fullgraph=True, backend="aot_eager") if world.rank == 0 else step)(x).item()

    assert tileweave.distributed.run(rank, 2, target, heap_bytes=1 << 22) == [1, 1]


@pytest.mark.parametrize("loaded", ["torch.export.load(path).module()", "torch.jit.load(path)"])
def test_a_saved_program_runs_in_a_new_process_on_any_size(device, tmp_path, loaded):
    model, x, path = Model(lambda x: scaled(x, 2.0) + 1), torch.ones(4, device=device), tmp_path / "model.pt2"
    if "export" in loaded:
        torch.export.save(torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("n")}]), path)
    elif HAS_TORCHSCRIPT:
        torch.jit.save(torch.jit.trace(model, x), path)
    else:
        pytest.skip("needs TorchScript")
    program = f"""
        import sys, tileweave, torch
        path, misaligned = sys.argv[1], torch.ones(101, device="{device}")[1:]
        assert {loaded}(misaligned).tolist() == [3] * 100
    """
    run_python("-c", program, path)
