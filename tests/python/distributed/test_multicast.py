import re

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from tileweave.distributed import RankError, get_allocator, multicast_tensor_at

Op = T.MultimemReduceOp
INSTRUCTIONS = {"tw.multimem_instructions": True}


@pytest.fixture(params=["loops", "instructions"])
def configs(request, target):
    if request.param == "instructions" and target != "sim":
        pytest.skip("multimem instructions need several GPUs and NVSwitch")
    return INSTRUCTIONS if request.param == "instructions" else {}


def numbers(shape, rank, dtype):
    values = torch.randint(-60, 60, shape, generator=torch.Generator().manual_seed(rank))
    return values.to(getattr(torch, dtype))


def of_all(ranks, shape, dtype):
    return torch.stack([numbers(shape, rank, dtype) for rank in range(ranks)])


def folded(op, values):
    return {Op.ADD: torch.sum, Op.MIN: torch.amin, Op.MAX: torch.amax}[op](values.double(), 0).to(values.dtype)


def on_ranks(run, kernel, shape, dtype, ranks=2, copy=numbers):
    """Calls `kernel(multicast, own)` between barriers. Both start as `numbers`. Gives each rank's copy and `own`."""

    def rank(world):
        allocator = get_allocator(4096, world.device, mcast_size=1 << 16)
        kernel.initialize(allocator)
        multicast, local = allocator.multicast_tensor(torch.Size(shape).numel(), getattr(torch, dtype))
        _, beyond = allocator.multicast_tensor(1024, torch.uint8)
        local.copy_(copy(shape, world.rank, dtype).flatten())
        own = numbers(shape, world.rank, dtype).to(world.device)
        world.barrier()
        kernel(multicast.view(shape), own)
        world.barrier()
        assert not beyond.cpu().any()
        return local.view(shape).cpu().clone(), own.cpu()

    return run(rank, ranks)


def tiled(body, shape, dtype, tile=(8, 64)):
    """Has each block run `body(multicast tile, own tile, fragment, shared)`."""

    @T.prim_func
    def kernel(everyone: T.Tensor(shape, dtype), own: T.Tensor(shape, dtype)):
        with T.Kernel(T.ceildiv(shape[0], tile[0]), T.ceildiv(shape[1], tile[1]), threads=64) as (y, x):
            rows, columns = y * tile[0], x * tile[1]
            body(
                everyone[rows : rows + tile[0], columns : columns + tile[1]],
                own[rows : rows + tile[0], columns : columns + tile[1]],
                T.alloc_fragment(tile, dtype),
                T.alloc_shared(tile, dtype),
            )

    return kernel


def loading(op=Op.ADD):
    def body(everyone, own, fragment, shared):
        T.multimem_ld_reduce(everyone, fragment, op)
        T.copy(fragment, own)

    return body


def reducing(op=Op.ADD):
    def body(everyone, own, fragment, shared):
        T.copy(own, fragment)
        T.multimem_red(fragment, everyone, op)

    return body


def reducing_in_bulk(op=Op.ADD):
    def body(everyone, own, fragment, shared):
        T.copy(own, shared)
        T.multimem_tma_store(shared, everyone, op)
        T.tma_store_wait(0, False)

    return body


def storing(store, from_shared):
    @T.macro
    def body(everyone, own, fragment, shared):
        if T.get_rank() == 1:
            tile = shared if from_shared else fragment
            T.copy(own, tile)
            store(tile, everyone)
            if from_shared:
                T.tma_store_wait(0, False)

    return body


LOADS = [
    *((Op.ADD, dtype) for dtype in ("float32", "float16", "bfloat16", "float64", "int32", "int64")),
    (Op.MIN, "float16"),
    (Op.MAX, "bfloat16"),
    (Op.MIN, "int32"),
    (Op.MAX, "int64"),
]
REDUCTIONS = [(Op.ADD, "float32"), (Op.ADD, "float16"), (Op.ADD, "bfloat16"), (Op.ADD, "int64"), (Op.MAX, "int32")]


@pytest.mark.parametrize(("op", "dtype"), LOADS)
def test_a_load_reduces_all_copies(run, configs, op, dtype):
    shape = (11, 72)
    kernel = tileweave.compile(tiled(loading(op), shape, dtype), pass_configs=configs)
    for _, own in on_ranks(run, kernel, shape, dtype, 3):
        assert_close(own, folded(op, of_all(3, shape, dtype)), rtol=0, atol=0)


@pytest.mark.parametrize("op", [Op.MIN, Op.MAX])
@pytest.mark.parametrize("ranks", [1, 4])
def test_loops_also_do_what_no_instruction_can(run, op, ranks):
    shape = (3, 7)
    for _, own in on_ranks(run, tileweave.compile(tiled(loading(op), shape, "float32")), shape, "float32", ranks):
        assert_close(own, folded(op, of_all(ranks, shape, "float32")))
    for copy, _ in on_ranks(run, tileweave.compile(tiled(reducing(op), shape, "float16")), shape, "float16", ranks):
        assert_close(copy, folded(op, of_all(ranks, shape, "float16")))


def test_sixteen_bit_floats_add_in_float32(run, configs):
    def one_large(shape, rank, dtype):
        return torch.full(shape, 256.0 if rank == 0 else 1.0)

    kernel = tileweave.compile(tiled(loading(), (8, 64), "bfloat16"), pass_configs=configs)
    for _, own in on_ranks(run, kernel, (8, 64), "bfloat16", 3, one_large):
        assert (own == 258).all()


@pytest.mark.parametrize("form", [reducing, reducing_in_bulk])
@pytest.mark.parametrize(("op", "dtype"), REDUCTIONS)
def test_every_rank_reduces_into_every_copy(run, configs, form, op, dtype):
    shape = (11, 70)
    kernel = tileweave.compile(tiled(form(op), shape, dtype), pass_configs=configs)
    values = of_all(2, shape, dtype)
    for rank, (copy, _) in enumerate(on_ranks(run, kernel, shape, dtype)):
        assert_close(copy, folded(op, torch.cat([values, values[rank, None]])), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int64"])
@pytest.mark.parametrize(
    ("store", "from_shared"), [(T.multimem_st, False), (T.multimem_tma_store, True), (T.copy, False), (T.copy, True)]
)
def test_a_store_reaches_every_copy(run, configs, store, from_shared, dtype):
    shape = (11, 80)
    kernel = tileweave.compile(tiled(storing(store, from_shared), shape, dtype), pass_configs=configs)
    for copy, _ in on_ranks(run, kernel, shape, dtype, 3):
        assert_close(copy, numbers(shape, 1, dtype))


def test_a_tile_smaller_than_its_block_is_added_once(run, configs):
    kernel = tileweave.compile(tiled(reducing(), (2, 8), "float32", (2, 4)), pass_configs=configs)
    values = of_all(2, (2, 8), "float32")
    for rank, (copy, _) in enumerate(on_ranks(run, kernel, (2, 8), "float32")):
        assert_close(copy, values.sum(0) + values[rank])


def test_sizes_may_be_dynamic(run, configs):
    kernel = tileweave.compile(tiled(loading(), (T.dynamic("m"), T.dynamic("n")), "float32"), pass_configs=configs)
    for shape in [(9, 128), (3, 67)]:
        for _, own in on_ranks(run, kernel, shape, "float32"):
            assert_close(own, of_all(2, shape, "float32").sum(0))


def test_an_accumulator_is_converted_and_added_to_every_copy(run, configs):
    @T.prim_func
    def kernel(everyone: T.Tensor((64, 64), "float16"), own: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            a, ones = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            product = T.alloc_fragment((64, 64), "float32")
            T.copy(own, a)
            T.fill(ones, 0.5)
            T.gemm(a, ones, product, clear_accum=True)
            T.multimem_red(product, everyone)

    def zeros(shape, rank, dtype):
        return torch.zeros(shape)

    expected = of_all(2, (64, 64), "float32").sum((0, 2))[:, None].expand(64, 64) / 2
    for copy, _ in on_ranks(run, tileweave.compile(kernel, pass_configs=configs), (64, 64), "float16", copy=zeros):
        assert_close(copy.float(), expected)


def test_one_kernel_copies_into_multicast_and_ordinary_tensors(run):
    shape = (16, 64)
    kernel = tileweave.compile(tiled(storing(T.tma_copy, True), shape, "float16"))
    for copy, _ in on_ranks(run, kernel, shape, "float16", 3):
        assert_close(copy, numbers(shape, 1, "float16"))

    def ordinary(world):
        kernel.initialize(world.allocator)
        dst = world.allocator.tensor(shape, torch.float16)
        kernel(dst, torch.ones(shape, dtype=torch.float16, device=world.device))
        world.barrier()
        return dst.cpu().sum().item()

    assert run(ordinary) == [0, 16 * 64]


def test_each_warp_stores_its_ranks_row_with_tma(run):
    @T.prim_func
    def kernel(everyone: T.Tensor((4, 64), "float32"), own: T.Tensor((4, 64), "float32")):
        with T.Kernel(1, threads=64), T.sm_specialize_scope(auto_ws=False):
            rows, warp = T.alloc_shared((2, 64), "float32"), T.get_warp_idx()
            T.copy(own[0:2, :], rows)
            T.tma_copy(rows[warp, :], everyone[T.get_rank() * 2 + warp, :], leader_thread_extent=32)
            T.tma_store_wait(0, False)

    for copy, _ in on_ranks(run, tileweave.compile(kernel), (4, 64), "float32"):
        assert_close(copy, of_all(2, (4, 64), "float32")[:, :2].flatten(0, 1))


def all_gather(ranks, flag_type="uint32", bulk=False):
    @T.prim_func
    def kernel(
        part: T.Tensor((256,), "float32"),
        everyone: T.Tensor((ranks, 256), "float32"),
        gathered: T.Tensor((ranks, 256), "float32"),
        flags: T.Tensor((ranks + 1,), flag_type),
        own_flags: T.Tensor((ranks + 1,), flag_type),
        out: T.Tensor((ranks, 256), "float32"),
    ):
        with T.Kernel(1, threads=64):
            tile = (T.alloc_shared if bulk else T.alloc_fragment)((256,), "float32")
            T.copy(part, tile)
            (T.multimem_tma_store if bulk else T.multimem_st)(tile, everyone[T.get_rank(), :])
            if T.get_thread_binding(0) == 0:
                if bulk:
                    T.tma_store_wait(0, False)
                T.multimem_signal(flags[1 + T.get_rank()], 7 + T.get_rank())
                T.multimem_signal_add(flags[0], 1)
            T.wait_eq(own_flags[0], ranks)
            T.copy(gathered, out)

    return kernel


@pytest.mark.parametrize(("flag_type", "bulk"), [("uint32", False), ("int32", True), ("uint64", False)])
def test_a_signal_publishes_the_stores_before_it(run, configs, flag_type, bulk):
    kernel = tileweave.compile(all_gather(3, flag_type, bulk), pass_configs=configs)

    def rank(world):
        allocator = get_allocator(256, world.device, mcast_size=4096)
        kernel.initialize(allocator)
        data = allocator.multicast_tensor((3, 256), torch.float32)
        flags = allocator.multicast_tensor(4, getattr(torch, flag_type))
        part, out = numbers((256,), world.rank, "float32").to(world.device), torch.zeros(3, 256, device=world.device)
        world.barrier()
        kernel(part, *data, *flags, out)
        world.barrier()
        return out.cpu(), flags[1].cpu().tolist()

    for out, flags in run(rank, 3):
        assert_close(out, of_all(3, (256,), "float32"))
        assert flags == [3, 7, 8, 9]


@pytest.mark.sim
def test_the_simulator_reports_a_load_that_meets_another_ranks_store(run):
    def body(everyone, own, fragment, shared):
        T.multimem_ld_reduce(everyone, fragment)
        T.multimem_st(fragment, everyone)

    kernel = tileweave.compile(tiled(body, (8, 64), "float32"))
    with pytest.raises(tileweave.SimulationError, match="race on `everyone@rank"):
        on_ranks(run, kernel, (8, 64), "float32")


@pytest.mark.sim
def test_the_simulator_reports_a_multimem_instruction_on_ordinary_memory():
    source = """__device__ void store_to_all(int* at) {
      asm volatile("multimem.st.relaxed.sys.global.b32 [%0], %1;" :: "l"(at), "r"(1) : "memory");
    }"""

    @T.prim_func
    def kernel(x: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1, prelude=source):
            T.call_extern("handle", "store_to_all", T.address_of(x[0]))

    with pytest.raises(tileweave.SimulationError, match="invalid multimem address"):
        tileweave.compile(kernel, target="sim")(torch.zeros(4, dtype=torch.int32))


def test_the_launcher_checks_both_directions(run, tmp_path):
    shape = (8, 64)
    loads = tileweave.compile(tiled(loading(), shape, "float32"))
    copies = tileweave.compile(tiled(lambda dst, src, *_: T.copy(src, dst), shape, "float32"))
    fills = tileweave.compile(tiled(lambda dst, *_: T.fill(dst, 1), shape, "float32"))
    copies.export_artifact(tmp_path / "copies")
    loads.export_artifact(tmp_path / "loads")

    def rank(world):
        allocator = get_allocator(256, world.device, mcast_size=4096)
        multicast, local = allocator.multicast_tensor(shape, torch.float32)
        out = torch.zeros(shape, device=world.device)
        for kernel in (loads, tileweave.load(tmp_path / "loads")):
            kernel.initialize(allocator)
            with pytest.raises(RuntimeError, match="`everyone` is used by a multimem call, so it must be a multicast"):
                kernel(local, out)
        with pytest.raises(RuntimeError, match="`own` got a multicast tensor, but the kernel reads it"):
            copies(out, multicast)
        with pytest.raises(RuntimeError, match="`everyone` got a multicast tensor, and the kernel has no variant"):
            tileweave.load(tmp_path / "copies")(multicast, out)
        with pytest.raises(tileweave.CompileError, match="`everyone` is a multicast tensor, so only"):
            fills(multicast, out)
        loads.initialize(world.allocator)
        with pytest.raises(RuntimeError, match="`everyone` is not from the allocator"):
            loads(multicast, out)

    run(rank, 1)


def test_the_multicast_area_is_separate_and_finite(run):
    def rank(world):
        with pytest.raises(RuntimeError, match="pass mcast_size"):
            world.allocator.multicast_tensor(4, torch.int32)
        with pytest.raises(ValueError, match="mcast_size must be a number of bytes"):
            get_allocator(256, world.device, mcast_size=-1)
        allocator = get_allocator(256, world.device, mcast_size=512)
        whole = allocator.tensor(256, torch.uint8).fill_(1)
        for _ in range(2):
            _, local = allocator._allocate_mcast_tensor((200,), torch.uint8)
            assert not local.cpu().any()
            with pytest.raises(ValueError, match="cannot be freed"):
                allocator.free(local)
        with pytest.raises(MemoryError, match="larger mcast_size"):
            allocator.multicast_tensor(1, torch.uint8)
        allocator.free(whole)

    run(rank)


def test_ranks_must_take_the_same_multicast_tensors(run):
    def rank(world):
        get_allocator(256, world.device, mcast_size=1024).multicast_tensor(256 << world.rank, torch.uint8)
        world.barrier()

    with pytest.raises(RankError, match="have allocated differently"):
        run(rank)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, f, s: T.multimem_st(s, x), "source of T.multimem_st must be a fragment buffer"),
        (lambda x, f, s: T.multimem_tma_store(f, x), "source of T.multimem_tma_store must be a shared buffer"),
        (lambda x, f, s: T.multimem_ld_reduce(s, f), "source of this call must be a multicast tensor"),
        (lambda x, f, s: T.multimem_ld_reduce(x, f, Op.NONE), "reduce_op must be ADD, MIN or MAX"),
        (lambda x, f, s: T.multimem_red(f, T.view(x, dtype="int32"), 0), "reduce_op must be ADD, MIN or MAX"),
        (lambda x, f, s: T.multimem_red(f, T.view(x, (256,), "int8")[0]), "copies are combined as floats"),
        (lambda x, f, s: T.multimem_signal(x[0], 1), "a flag is an integer of 32 or 64 bits"),
        (lambda x, f, s: T.multimem_signal_add(x, 1), "takes one element"),
        (lambda x, f, s: T.multimem_st(f, T.alloc_global((64,), "float32")), "must be a parameter"),
        (lambda x, f, s: (T.multimem_st(f, x), T.copy(x, s)), "`x` is a multicast tensor, so only"),
        (lambda x, f, s: (T.multimem_st(f, x), T.atomic_add(x[0], 1)), "`x` is a multicast tensor, so only"),
        (lambda x, f, s: (T.multimem_st(f, x), T.copy(f, x, dst_pe=0)), "`x` is a multicast tensor, so only"),
        (lambda x, f, s: T.multimem_st(f, x[T.cast(x[0], "int32")]), "`x` is a multicast tensor, so only"),
    ],
)
def test_misuse_is_an_error_at_its_line(body, message):
    with pytest.raises(tileweave.CompileError, match=message) as caught:

        @T.prim_func
        def kernel(x: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=32):
                body(x, T.alloc_fragment((64,), "float32"), T.alloc_shared((64,), "float32"))

        tileweave.compile(kernel)
    assert "body(x, T.alloc_fragment" in str(caught.value)


def test_a_multicast_tensor_cannot_be_a_result():
    with pytest.raises(tileweave.CompileError, match="so the caller must pass it"):
        tileweave.compile(tiled(loading(), (8, 64), "float32"), out_idx=0)


def assembled(function, arch="sm_90"):
    kernel = tileweave.compile(function, target=f"cuda -arch={arch}", pass_configs=INSTRUCTIONS)
    artifact = kernel._program.artifact
    assert artifact.cubin
    return set(re.findall(r"multimem\.[\w.:]+", artifact.ptx))


@pytest.mark.parametrize(
    ("body", "dtype", "columns", "instruction"),
    [
        (loading(), "bfloat16", 64, "ld_reduce.relaxed.sys.global.add.acc::f32.v4.bf16x2"),
        (loading(), "float16", 62, "ld_reduce.relaxed.sys.global.add.acc::f32.f16x2"),
        (loading(Op.MIN), "float16", 60, "ld_reduce.relaxed.sys.global.min.v2.f16x2"),
        (loading(), "float32", 63, "ld_reduce.relaxed.sys.global.add.f32"),
        (loading(), "float64", 64, "ld_reduce.relaxed.sys.global.add.f64"),
        (loading(Op.MAX), "int64", 64, "ld_reduce.relaxed.sys.global.max.s64"),
        (reducing(), "float32", 64, "red.relaxed.sys.global.add.v4.f32"),
        (reducing(), "int64", 64, "red.relaxed.sys.global.add.u64"),
        (reducing(Op.MIN), "uint32", 64, "red.relaxed.sys.global.min.u32"),
        (reducing_in_bulk(), "bfloat16", 64, "red.relaxed.sys.global.add.v4.bf16x2"),
        (storing(T.multimem_st, False), "int8", 60, "st.relaxed.sys.global.b32"),
        (storing(T.multimem_st, False), "int64", 63, "st.relaxed.sys.global.b64"),
        (storing(T.multimem_tma_store, True), "float16", 64, "st.relaxed.sys.global.v4.f32"),
    ],
)
def test_the_instructions_assemble(body, dtype, columns, instruction):
    assert assembled(tiled(body, (8, columns), dtype)) == {f"multimem.{instruction}"}


def test_signals_assemble():
    assert {"multimem.st.release.sys.global.b64", "multimem.red.release.sys.global.add.u64"} < assembled(
        all_gather(2, "uint64")
    )


def storing_both_ways(everyone, own, fragment, shared):
    T.multimem_st(fragment, everyone)
    T.tma_copy(shared, everyone)


@pytest.mark.parametrize(
    ("body", "dtype", "columns", "arch", "reason"),
    [
        (loading(Op.MAX), "float32", 64, "sm_90", "there is no minimum or maximum of float32"),
        (reducing(Op.MIN), "float16", 64, "sm_90", "multimem.red only adds floats"),
        (loading(), "float16", 63, "sm_90", "they move at least 4 bytes"),
        (storing_both_ways, "float16", 64, "sm_90", "TMA may not store to a multicast address"),
        (loading(), "float32", 64, "sm_80", "they need sm_90"),
    ],
)
def test_forms_that_the_hardware_lacks_are_refused(body, dtype, columns, arch, reason):
    with pytest.raises(tileweave.CompileError, match=f"no multimem instruction can do this: {reason}"):
        assembled(tiled(body, (8, columns), dtype), arch)


def test_a_gpu_runs_the_instructions_only_on_an_address_that_a_switch_serves(run, target):
    if target == "sim":
        with pytest.raises(ValueError, match="only a GPU has multicast addresses"):
            multicast_tensor_at(1 << 21, torch.zeros(4))
        return
    kernel = tileweave.compile(tiled(loading(), (8, 64), "float32"), pass_configs=INSTRUCTIONS)
    with pytest.raises(RuntimeError, match="need an address that NVSwitch serves"):
        on_ranks(run, kernel, (8, 64), "float32")
    with pytest.raises(ValueError, match="0 is no multicast address"):
        multicast_tensor_at(0, torch.zeros(4, device="cuda"))


def overwritten_between_reads():
    @T.prim_func
    def kernel(everyone: T.Tensor((256,), "float32"), copy: T.Tensor((256,), "float32"), out: T.Tensor((2, 255))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((256,), "float32")
            T.fill(tile, -1)
            T.copy(copy[1:], out[0, :])
            T.multimem_st(tile, everyone)
            T.copy(copy[1:], out[1, :])

    return kernel


@pytest.mark.parametrize("owner", [0, 1], ids=["its own", "a peer's"])
def test_a_kernel_sees_its_multicast_stores_in_a_copy(run, configs, owner):
    kernel = tileweave.compile(overwritten_between_reads(), -1, pass_configs=configs)

    def rank(world):
        allocator = get_allocator(4096, world.device, mcast_size=1024)
        kernel.initialize(allocator)
        everyone, own = allocator.multicast_tensor(256, torch.float32)
        own.copy_(torch.arange(256))
        offset = own.data_ptr() - allocator._bytes(world.rank, 0, 1).data_ptr()
        copy = allocator._bytes(owner, offset, own.nbytes).view(torch.float32)
        world.barrier()
        seen = kernel(everyone, copy).tolist() if world.rank == 0 else None
        world.barrier()
        return seen

    assert run(rank, 2)[0] == [list(range(1, 256)), [-1] * 255]


def test_instructions_are_fenced_only_from_a_tensor_that_may_be_a_copy():
    def source(configs):
        program = overwritten_between_reads()
        return tileweave.compile(program, target="cuda -arch=sm_90", pass_configs=configs).get_kernel_source()

    assert "fence.proxy.alias" in source({**INSTRUCTIONS, "tir.noalias": False})
    assert "fence.proxy.alias" not in source(INSTRUCTIONS)


def test_a_copy_from_the_own_copy_reads_before_it_writes(run, configs):
    @T.prim_func
    def shift(everyone: T.Tensor((260,), "float32"), own: T.Tensor((260,), "float32")):
        with T.Kernel(1, threads=64):
            T.copy(own[:256], everyone[4:])

    kernel = tileweave.compile(shift, pass_configs=configs)

    def rank(world):
        allocator = get_allocator(4096, world.device, mcast_size=2048)
        kernel.initialize(allocator)
        everyone, own = allocator.multicast_tensor(260, torch.float32)
        own.copy_(torch.arange(260) + 1000 * world.rank)
        world.barrier()
        if world.rank == 0:
            kernel(everyone, own)
        world.barrier()
        return own[4:].tolist()

    assert run(rank, 2) == [list(range(256))] * 2
