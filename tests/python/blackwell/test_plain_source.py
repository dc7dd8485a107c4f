"""Source that was written for any GPU runs its gemms on tcgen05."""

import dataclasses

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import Gemm, assert_same, instructions, remarks, uses, whole_numbers
from generated.test_round_trip import check_round_trips

pytestmark = pytest.mark.filterwarnings("error:possible race")

LARGE = Gemm(size=(500, 1000, 328), tile=(128, 256, 64), threads=256, stages=4)


@pytest.fixture
def compile_it(target_for):
    return lambda function, **options: tileweave.compile(function, -1, target=target_for("sm_100"), **options)


def is_paired(kernel):
    return uses(kernel, "tcgen05.mma.cta_group::2")


def check(kernel, inputs, expected):
    for seed in range(3):
        with tileweave.simulation(seed=seed, multiprocessors=2):
            assert_same(kernel(*inputs), expected)


@pytest.mark.parametrize("specialized", [True, False])
@pytest.mark.parametrize(
    "case",
    [
        Gemm(),
        Gemm(threads=256, in_registers="a"),
        Gemm(size=(200, 72, 80), tile=(128, 24, 16), transpose_b=True),
        Gemm(size=(256, 128, 96), tile=(256, 64, 32), threads=256, in_registers="a"),
        Gemm(size=(256, 128, 96), tile=(256, 32, 32), threads=512, in_registers="a", transpose_a=True),
        Gemm(size=(200, 64, 64), tile=(192, 64, 32), threads=384),
        Gemm(size=(400, 32, 64), tile=(384, 32, 32), threads=256),
        Gemm(size=(64, 512, 64), tile=(64, 512, 32), threads=256),
        Gemm(tile=(128, 128, 32), threads=256, policy=T.GemmWarpPolicy.FullCol, transpose_a=True),
        Gemm(tile=(128, 64, 32), a="float32", transpose_b=True, in_registers="a"),
        Gemm(tile=(128, 64, 64), a="float8_e4m3fn", b="float8_e5m2", transpose_b=True, in_registers="a"),
        Gemm(tile=(128, 64, 64), a="int8", b="uint8", c="int32", transpose_b=True),
        Gemm(size=(100, 72, 200), a="bfloat16", dynamic=True),
    ],
    ids=lambda case: f"{case.tile}-{case.threads}-{case.a}",
)
def test_a_gemm_accumulates_in_tensor_memory(case, specialized, compile_it, device):
    kernel = compile_it(case.function(), pass_configs={"tl.disable_warp_specialized": not specialized})
    if kernel.target.arch != "sm_103" or case.c != "int32":
        assert uses(kernel, "tcgen05.mma") and not uses(kernel, "mma.sync")
    case.run(kernel, device)


def test_a_large_gemm_gets_the_whole_schedule():
    function = dataclasses.replace(LARGE, size=(8192, 8192, 8192)).function()
    kernel = tileweave.compile(function, -1, target="cuda -arch=sm_100")
    text = remarks(kernel)
    for claim in ("m256n256k16", "from the issuer", "into 2 slots of tensor memory", "persistent", "run in pairs"):
        assert claim in text
    assert uses(kernel, "cp.async.bulk.tensor.2d.cta_group::2") and " 0 bytes spill stores" in kernel._compiler_log
    check_round_trips(function, target="sim -arch=sm_100")
    assert "tcgen05" in kernel.explain().to_dict()["kernels"][0]["instructions"]


def test_a_pair_with_small_rings_still_has_its_sms_to_itself():
    function = Gemm(size=(1024, 1024, 64), tile=(128, 128, 16), stages=2).function()
    kernel = tileweave.compile(function, -1, target="cuda -arch=sm_100")
    assert is_paired(kernel) and "blocks per SM 1 limited by shared memory" in remarks(kernel)


@pytest.mark.parametrize(
    ("changes", "paired"),
    [
        ({}, True),
        ({"transpose_a": True, "transpose_b": True, "size": (504, 600, 200)}, True),
        ({"tile": (256, 128, 64), "size": (1000, 300, 200), "transpose_b": True}, True),
        (
            {"tile": (128, 160, 128), "size": (512, 480, 256), "stages": 5, "a": "float8_e4m3fn", "transpose_b": True},
            True,
        ),
        ({"in_registers": "a", "tile": (128, 256, 64), "stages": 3}, True),
        ({"size": (384, 512, 128)}, False),  # Only blocks that differ in B come in even numbers.
        ({"size": (256, 256, 128), "dynamic": True}, False),
        ({"size": (256, 128, 128), "tile": (128, 64, 64)}, False),
    ],
)
def test_blocks_with_large_tiles_and_the_same_b_run_in_pairs(changes, paired, compile_it, device):
    case = dataclasses.replace(LARGE, **changes)
    kernel = compile_it(case.function())
    assert is_paired(kernel) == paired
    for seed in range(2):
        with tileweave.simulation(seed=seed, multiprocessors=2 + 3 * seed):
            case.run(kernel, device)


def batched(steps_of, b_of):
    """Two batches of two tiles of rows, with a bias that the threads take from the producer themselves."""

    @T.prim_func
    def main(
        A: T.Tensor((2, 256, 256), "float16"),
        B: T.Tensor((2, 256, 256), "float16"),
        Bias: T.Tensor((256, 256), "float16"),
        C: T.Tensor((2, 256, 256), "float32"),
    ):
        with T.Kernel(2, 2, threads=256) as (batch, by):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 256), "float16")
            acc = T.alloc_fragment((128, 256), "float32")
            T.copy(Bias[by * 128, 0], acc)
            for k in T.Pipelined(steps_of(batch, by), num_stages=4):
                T.copy(A[batch, by * 128, k * 64], a)
                T.copy(B[b_of(batch, by), k * 64, 0], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[batch, by * 128, 0])

    return main


@pytest.mark.parametrize(
    ("steps_of", "b_of", "paired"),
    [
        (lambda batch, by: 4, lambda batch, by: batch, True),
        (lambda batch, by: 4, lambda batch, by: by, True),
        (lambda batch, by: 4, lambda batch, by: (batch + by) % 2, False),
        (lambda batch, by: 4 * by, lambda batch, by: batch, False),
    ],
)
def test_a_pair_agrees_on_b_and_on_its_steps(steps_of, b_of, paired, compile_it, device):
    a, b = whole_numbers(2, 2, 256, 256, device=device)
    bias = whole_numbers(256, 256, device=device)
    expected = bias.double().repeat(2, 1, 1)
    for batch in range(2):
        for by in range(2):
            rows, depth = slice(by * 128, by * 128 + 128), steps_of(batch, by) * 64
            expected[batch, rows] += a[batch, rows, :depth].double() @ b[b_of(batch, by), :depth].double()
    kernel = compile_it(batched(steps_of, b_of))
    assert is_paired(kernel) == paired
    check(kernel, (a, b, bias), expected)


def grouped(tiles, heads, group_of, steps_of):
    """Each head has its own A, and the B of its group. Every step adds the same product, and 1."""

    @T.prim_func
    def main(
        A: T.Tensor((heads, 128, 16), "float16"),
        B: T.Tensor((heads, 16, 128), "float16"),
        C: T.Tensor((tiles, heads, 128, 8), "float32"),
    ):
        with T.Kernel(tiles, heads, threads=256) as (tile, head):
            a, b = T.alloc_shared((128, 16), "float16"), T.alloc_shared((16, 128), "float16")
            acc = T.alloc_fragment((128, 128), "float32")
            T.annotate_min_blocks_per_sm(1)
            group = group_of(head)
            T.clear(acc)
            for _ in T.Pipelined(steps_of(tile, head), num_stages=2):
                T.copy(A[head, 0, 0], a)
                T.copy(B[group, 0, 0], b)
                T.gemm(a, b, acc)
                for i, j in T.Parallel(128, 128):
                    acc[i, j] += 1
            T.copy(acc[:, 60:68], C[tile, head, 0, 0])

    return main


@pytest.mark.parametrize(
    ("tiles", "heads", "group_of", "steps_of", "claim"),
    [
        (3, 4, lambda head: head // 2, lambda tile, head: tile, "run in pairs"),
        (1, 12, lambda head: head >> 2, lambda tile, head: 1 + head // 2 % 2, "run in pairs"),
        (3, 16, lambda head: head // 8 * 2 + head % 8 // 4, lambda tile, head: tile + 1, "run in pairs"),
        (4, 72, lambda head: head // 6, lambda tile, head: tile + 1, "a long tile and a short one"),
        (1, 288, lambda head: head // 2, lambda tile, head: head // 100, "a long tile and a short one"),
        (3, 6, lambda head: head // 3, lambda tile, head: tile + 1, None),
        (3, 4, lambda head: (head + 1) // 2, lambda tile, head: tile + 1, None),
        (3, 4, lambda head: head // 2, lambda tile, head: tile + head, None),
        (3, 52, lambda head: head // 2, lambda tile, head: tile + 1, None),  # Equal shares would be unfair.
    ],
)
def test_the_heads_of_a_group_run_in_pairs(tiles, heads, group_of, steps_of, claim, compile_it, device):
    kernel = compile_it(grouped(tiles, heads, group_of, steps_of))
    assert is_paired(kernel) == (claim is not None) and (claim or "") in remarks(kernel)
    a, b = whole_numbers(heads, 128, 16, device=device), whole_numbers(heads, 16, 128, device=device)
    terms = a.double() @ b[[group_of(head) for head in range(heads)], :, 60:68].double() + 1
    steps = torch.tensor([[steps_of(tile, head) for head in range(heads)] for tile in range(tiles)], device=device)
    with tileweave.simulation(multiprocessors=5):
        assert_same(kernel(a, b), steps[:, :, None, None] * terms)


def test_blocks_that_load_b_in_different_branches_are_no_pair(compile_it, device):
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), B: T.Tensor((128, 256), "float16"), C: T.Tensor((256, 256), "float32")):
        with T.Kernel(2, threads=256) as block:
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 256), "float16")
            acc = T.alloc_fragment((128, 256), "float32")
            T.clear(acc)
            for _ in T.Pipelined(4, num_stages=4):
                T.copy(A, a)
                if block == 0:
                    T.copy(B[block * 64, 0], b)
                else:
                    T.copy(B[block * 64, 0], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[block * 128, 0])

    a, b = whole_numbers(128, 64, device=device), whole_numbers(128, 256, device=device)
    kernel = compile_it(main)
    assert not is_paired(kernel)
    check(kernel, (a, b), 4 * (a.double() @ b.double().view(2, 64, 256)).view(256, 256))


@pytest.mark.parametrize("specialized", [True, False])
@pytest.mark.parametrize("start", [0, 5])
def test_gemms_that_may_not_run_or_that_clear_midway(start, specialized, compile_it, device):
    @T.prim_func
    def main(
        A: T.Tensor((64, 256), "float16"),
        B: T.Tensor((256, 64), "float16"),
        Plan: T.Tensor((4, 3), "int32"),
        C: T.Tensor((4, 64, 64), "float32"),
    ):
        with T.Kernel(4, threads=128) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.fill(acc, start)
            for k in T.Pipelined(Plan[block, 0], num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                if k != Plan[block, 1]:
                    T.gemm(a, b, acc, clear_accum=k == Plan[block, 2])
            T.copy(acc, C[block, 0, 0])

    a, b = whole_numbers(64, 256, device=device), whole_numbers(256, 64, device=device)
    terms = [a[:, k : k + 64].double() @ b[k : k + 64].double() for k in range(0, 256, 64)]
    plan = torch.tensor([[0, 9, 9], [1, 0, 0], [4, 0, 9], [4, 3, 1]], dtype=torch.int32, device=device)
    expected = [start + 0 * terms[0]] * 2 + [start + sum(terms[1:]), terms[1] + terms[2]]
    kernel = compile_it(main, pass_configs={"tl.disable_warp_specialized": not specialized})
    assert ("from the issuer" in remarks(kernel)) == specialized
    check(kernel, (a, b, plan), torch.stack(expected))


def products(count, blocks=1, meet=False, leave=False):
    """The sum of `count` products, each in an accumulator of its own with 128 columns."""

    @T.prim_func
    def main(A: T.Tensor((64, 32), "float16"), B: T.Tensor((32, 128), "float16"), C: T.Tensor((64, 128), "float32")):
        with T.Kernel(blocks, threads=128) as block:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 128), "float16")
            parts = [T.alloc_fragment((64, 128), "float32") for _ in range(count)]
            if leave and block > 0:
                T.thread_return()
            T.copy(A, a)
            T.copy(B, b)
            for part in parts:
                T.gemm(a, b, part, clear_accum=True)
            if meet:
                T.sync_grid()
            for part in parts:
                if block == 0:
                    T.atomic_add(C, part)

    return main


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"count": 5}, "it would take 128 columns of tensor memory, and 0 are left"),
        ({"count": 1, "blocks": 8, "meet": True}, "it would take 128 columns of tensor memory, and 64 are left"),
        ({"count": 1, "blocks": 2, "leave": True}, "a thread may return before the block has freed its tensor memory"),
    ],
)
def test_what_tensor_memory_cannot_take_uses_mma_sync(options, reason, target_for, device):
    kernel = tileweave.compile(products(**options), target=target_for("sm_100"))
    assert reason in remarks(kernel) and uses(kernel, "mma.sync")
    a, b = whole_numbers(64, 32, device=device), whole_numbers(32, 128, device=device)
    c = torch.zeros(64, 128, device=device)
    kernel(a, b, c)
    assert_same(c, options["count"] * a.double() @ b.double())


def test_the_switch_for_wgmma_turns_it_off(compile_it):
    kernel = compile_it(Gemm().function(), pass_configs={"tl.disable_wgmma": True})
    assert [name for name in instructions(kernel) if name.startswith("tcgen05")] == [] and uses(kernel, "mma.sync")


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_tmem])
def test_threads_with_few_registers_move_fewer_cells_at_once(allocate, compile_it, device):
    @T.prim_func
    def main(A: T.Tensor((256, 64), "float16"), C: T.Tensor((256, 64), "float32")):
        with T.Kernel(1, threads=512):
            T.annotate_min_blocks_per_sm(4)
            a, c = T.alloc_shared((256, 64), "float16"), allocate((256, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a[:64, :], c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    assembled = tileweave.compile(main, -1, target="cuda -arch=sm_100")
    assert uses(assembled, "tcgen05.ld") and assembled.explain().to_dict()["kernels"][0]["registers"] <= 32
    a = whole_numbers(256, 64, device=device)
    check(compile_it(main), (a,), a.double() @ a[:64].double().T)
