"""What the report says beside each line, and that it is what the code does."""

import re

import pytest
import torch

import tileweave
import tileweave.language as T
from generated.check import compile_case
from generated.generator import Generator
from kernel_runner import assert_equal, run
from reports import explain, only_kernel, said, slow_parts
from tileweave import _core
from tileweave._jit import _program

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def matmul(n=256, tile=(128, 128, 64), threads=128, stages=3, dtype="float16", accumulator="float32"):
    block_m, block_n, block_k = tile
    m = 1 << 15  # A small grid would get more stages.

    @T.prim_func
    def kernel(A: T.Tensor((m, 512), dtype), B: T.Tensor((512, n), dtype), C: T.Tensor((m, 256), dtype)):
        with T.Kernel(256 // block_n, m // block_m, threads=threads) as (bx, by):
            A_tile = T.alloc_shared((block_m, block_k), dtype)
            B_tile = T.alloc_shared((block_k, block_n), dtype)
            acc = T.alloc_fragment((block_m, block_n), accumulator)
            T.clear(acc)
            for k in T.Pipelined(512 // block_k, num_stages=stages):
                T.copy(A[by * block_m, k * block_k], A_tile)
                T.copy(B[k * block_k, bx * block_n], B_tile)
                T.gemm(A_tile, B_tile, acc)
            T.copy(acc, C[by * block_m, bx * block_n])

    return kernel


SMALL = (64, 64, 32)


def test_a_tuned_gemm_has_its_instructions_roles_and_stages_and_nothing_to_improve():
    report = explain(matmul(tile=SMALL), target="sim")
    assert "TMA load: 1 box of 32 x 32, for both blocks of a pair" in said(report, "T.copy(A[")
    assert "a ring of 4 slots" in said(report, "T.copy(B[")
    assert "wgmma m64n64k16, f16 to f32: 2 for one warpgroup" in said(report, "T.gemm")
    assert re.search("TMA store.*\nstmatrix", said(report, "T.copy(acc"))
    assert said(report, "", "missed") == ""
    kernel = only_kernel(report)
    roles = [(role.name, role.first_thread, role.threads) for role in kernel.roles]
    assert roles == [("producer", 128, 128), ("consumers", 0, 128)]
    assert [(each.buffers, each.slots, each.slot_bytes) for each in kernel.pipelines] == [
        (["A_tile", "B_tile"], 4, 8192)
    ]


@pytest.mark.parametrize(
    ("arch", "steps"),
    [
        (
            "sm_90",
            [(0, "acquire `A_tile`, `B_tile`"), (0, "start a gemm into `acc`"), (1, "release `A_tile`, `B_tile`")],
        ),
        ("sm_80", [(-2, "write `A_tile`"), (-2, "write `B_tile`"), (0, "write `acc`")]),
    ],
)
def test_the_schedule_gives_each_step_its_stage(arch, steps):
    report = explain(matmul(tile=SMALL), target=f"sim -arch={arch}")
    (schedule,) = only_kernel(report).schedules
    assert [(step.stage, step.operation) for step in schedule.steps] == steps
    iteration = "i - 1" if arch == "sm_90" else "i + 2"
    assert re.search(rf"^ +{re.escape(iteration)} +test_remarks.py:\d+ +\w+ `A_tile`", str(report), re.MULTILINE)
    assert f"<td>{iteration}</td>" in report.to_html()


@pytest.mark.parametrize(
    ("shape", "options", "line", "words"),
    [
        (
            {"tile": (32, 64, 32)},
            {},
            "T.gemm",
            [
                "no wgmma: the tile's M is 32, not a multiple of 64 [make it 64]",
                "mma.sync m16n8k16",
                "ldmatrix on `A_tile`",
            ],
        ),
        ({"threads": 64}, {}, "T.gemm", ["no wgmma: threads 0..63 are not whole groups of 128"]),
        ({"tile": (64, 64, 8)}, {}, "T.gemm", ["pads the 64 x 64 x 8 gemm", "no wgmma: the padded operand is in"]),
        ({"tile": (16, 16, 8)}, {}, "T.gemm", ["no mma.sync: the tile's K is 8, not a multiple of 16", "FMA loop"]),
        ({"dtype": "int32", "accumulator": "int32"}, {}, "T.gemm", ["cannot multiply int32 by int32", "FMA loop"]),
        ({"dtype": "float32"}, {}, "T.gemm", ["no wgmma: K is not the last axis of `B_tile`", "transpose_B=True"]),
        ({}, {"pass_configs": {"tl.disable_wgmma": True}}, "T.gemm", ["no wgmma: `pass_configs` turns it off"]),
        ({"n": 513}, {}, "T.copy(B[", ["no TMA: the row pitch of `B` is 1026 bytes, not a multiple of 16 [pad it"]),
        ({"threads": 64}, {}, "T.Kernel", ["no producer for TMA loads: 64 threads are not whole warpgroups"]),
        ({}, {"target": "sim -arch=sm_80"}, "T.gemm", ["no wgmma: sm_80 lacks it"]),
        ({}, {"target": "sim -arch=sm_80"}, "T.copy(A[", ["cp.async on `A_tile`: 16 bytes", "ring of 3 slots"]),
        (
            {"n": 513},
            {},
            "T.copy(B[",
            ["no wider access: the row pitch of `B` is 1026 bytes", "global load of `B`: 2 bytes"],
        ),
        (
            {"n": 258},
            {"target": "sim -arch=sm_80"},
            "T.copy(B[",
            ["[pad it from 258 to 264 elements]", "cp.async on `B_tile`: 4 bytes"],
        ),
        (
            {"tile": (128, 128, 128), "threads": 256, "stages": 5},
            {},
            "T.Kernel",
            ["no 4 stages: they would take 262208 bytes"],
        ),
        ({"tile": (128, 256, 64)}, {}, "T.Kernel", ["256 threads, since each of 128 would need about 288 registers"]),
    ],
)
def test_a_faster_way_that_is_passed_over_comes_with_its_reason(shape, options, line, words):
    text = said(explain(matmul(**{"tile": SMALL, **shape}), **{"target": "sim", **options}), line)
    assert [each for each in words if each not in text] == [], text


def test_a_masked_store_of_an_accumulator_says_what_it_loses():
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.copy(A, tile)
            T.gemm(tile, tile, acc, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                if i > j:
                    C[i, j] = tile[i, j] = acc[i, j]

    report = explain(kernel, target="sim")
    assert re.search("no TMA: the loop does more.*\nno stmatrix", said(report, "T.Parallel"))
    assert "`tile` is also written otherwise" in said(report, "T.copy(A")


def test_an_accumulator_is_stored_by_tma_however_its_row_is_worked_out():
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float16"), turn: T.int32, C: T.Tensor((192, 64), "float16")):
        with T.Kernel(3, threads=128) as block:
            tile = T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            first = (block + turn * 40 // 64) % 3 * 64
            T.copy(A, tile)
            T.gemm(tile, tile, acc, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                C[first + i, j] = acc[i, j] + block

    eye = torch.eye(64, dtype=torch.float16)
    assert_equal(run(kernel, eye, 2, eye.new_zeros(192, 64)), torch.cat([eye + 2, eye, eye + 1]))
    report = explain(kernel, target="sim")
    assert "TMA store" in said(report, "T.Parallel")
    assert "only a pipelined loop" in said(report, "T.copy(A")


def mirror():
    @T.macro
    def reverse(source, result):
        for i in T.Parallel(256):
            result[i] = source[255 - i // 2]

    @T.prim_func
    def kernel(A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=128):
            forward = T.alloc_fragment((256,), "float32")
            backward = T.alloc_fragment((256,), "float32")
            T.copy(A, forward)
            # A comment between the statements.
            reverse(forward, backward)
            T.copy(
                backward,
                B,
            )

    return kernel


def test_a_conversion_and_its_barrier_show_at_the_line_of_the_macro_under_its_call():
    compiled = tileweave.compile(mirror())
    inserted = said(compiled.explain(), "T.Parallel(256)", "inserted")
    assert "layout conversion: `forward` goes through 1024 bytes" in inserted
    assert inserted.count("barrier, since `forward_exchange` is read here") == compiled.get_kernel_source().count(
        "sync"
    )
    order = ["# A comment", "reverse(forward, backward)", "T.Parallel(256)", "layout conversion", "B,", "store of `B`"]
    assert re.search(".*".join(map(re.escape, order)), str(compiled.explain()), re.DOTALL)


def test_the_picture_of_an_accumulator_is_the_one_in_the_ptx_manual():
    (acc,) = only_kernel(explain(matmul(tile=SMALL), target="sim")).fragments
    elements = [(row, column) for row in range(64) for column in range(64)]
    assert acc.owners == [row // 16 * 32 + row % 8 * 4 + column % 8 // 2 for row, column in elements]
    assert acc.places == [column // 8 * 4 + row % 16 // 8 * 2 + column % 2 for row, column in elements]


def test_buffers_share_memory_only_where_their_lifetimes_are_apart():
    kernel = only_kernel(explain(matmul(), target="sim"))
    buffers = {each.name: each for each in kernel.shared_buffers}
    ring, staging = buffers["A_tile"], buffers["C_staging"]
    assert (ring.bytes, ring.slots, ring.layout) == (3 * 128 * 64 * 2, 3, "128-byte swizzle")
    assert ring.offset == staging.offset
    assert ring.last_step < staging.first_step
    assert (buffers["mbarriers"].bytes, kernel.shared_bytes) == (6 * 8, 3 * 32768 + 6 * 8)
    assert kernel.blocks_per_sm == 2


def test_registers_and_spills_are_the_assemblers():
    @T.prim_func
    def kernel(A: T.Tensor((1024, 128), "float32"), B: T.Tensor((1024, 128), "float32")):
        with T.Kernel(1, threads=1024):
            held = T.alloc_fragment((1024, 128), "float32")
            T.copy(A, held)
            T.sync_threads()
            T.copy(held, A)
            T.copy(held, B)

    log = tileweave.compile(kernel, target="cuda")._compiler_log
    report = explain(kernel, target="sim")
    assembled = only_kernel(report).assembled
    assert f"Used {assembled.registers} registers" in log
    assert f" {assembled.stack_bytes} bytes stack frame, {assembled.spill_bytes} bytes spill stores" in log
    assert "registers spill" in said(report, "T.Kernel")
    assert slow_parts(report) == [f"{assembled.stack_bytes} bytes of local memory"]


def test_the_assembler_says_when_it_serialises_wgmma():
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True, wg_wait=-1)
            T.print(T.get_thread_binding())
            T.wait_wgmma(0)
            T.copy(c, C)

    report = explain(kernel, target="cuda -arch=sm_90")
    assert "the assembler runs each wgmma alone" in said(report, "T.Kernel")
    assert any("serialised" in part for part in slow_parts(report))


@pytest.mark.parametrize("seed", range(0, 60, 5))
def test_any_program_has_a_report_that_shows_each_remark(seed, tmp_path):
    report = compile_case(Generator(seed), "cuda", tmp_path)[1].explain()
    remarks = sum(len(kernel.remarks) for kernel in report._data.kernels)
    missed = said(report, "", "missed").splitlines()
    assert remarks > 0
    assert report.to_html().count('<div class="remark ') == remarks + len(missed)
    assert len(re.findall(r"^ +\|[ >]+[=@+!] ", str(report), re.MULTILINE)) == remarks


def test_a_kernel_from_the_cache_has_the_same_report(monkeypatch):
    first = str(explain(mirror()))
    _program._recent.clear()
    monkeypatch.setattr(_core, "compile", None)
    assert str(explain(mirror())) == first
