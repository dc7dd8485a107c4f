"""Code that some versions of ptxas get wrong. Only a GPU runs the machine code."""

import itertools
import struct

import pytest
import torch

import tileweave
import tileweave.language as T

EXTERN = "__device__ int clamp_at_zero(int x, int k) { return max(0, min(k, x)); }"

CLAMPS = {
    "upper first": (lambda x, k: T.max(0, T.min(k, x)), lambda x, k: max(0, min(k, x))),
    "lower first": (lambda x, k: T.min(T.max(x, 0), k), lambda x, k: min(max(x, 0), k)),
    "two maxima": (lambda x, k: T.max(T.max(x, k), 0), lambda x, k: max(x, k, 0)),
    "selects": (
        lambda x, k: T.if_then_else(T.min(x, k) < 0, 0, T.min(x, k)),
        lambda x, k: max(0, min(k, x)),
    ),
    "extern": (lambda x, k: T.call_extern("int32", "clamp_at_zero", x, k), lambda x, k: max(0, min(k, x))),
}
CASES = list(itertools.product(CLAMPS, ["constant", "loaded"], ["bound", "value"]))
VALUES, BOUND = [-5, 0, 1, 7, 31, 32, 33, 500], 32


def program(clamp, bound, compared):
    @T.prim_func
    def pour(values: T.Tensor((9,), "int32"), y: T.Tensor((8, 32), "int32")):
        with T.Kernel(8, threads=32) as block:
            if clamp == "extern":
                T.import_source(EXTERN)
            lane, x = T.get_thread_binding(), values[block]
            k = BOUND if bound == "constant" else values[8]
            level = CLAMPS[clamp][0](x, k)
            if level == (k if compared == "bound" else x):
                T.sync_threads()
                y[block, lane] = 1000
            elif lane < level:
                y[block, lane] = level

    return pour


def check(case, target, device):
    y = torch.zeros(8, 32, dtype=torch.int32, device=device)
    tileweave.compile(program(*case), target=target)(
        torch.tensor([*VALUES, BOUND], dtype=torch.int32, device=device), y
    )
    for x, row in zip(VALUES, y.tolist(), strict=True):
        level = CLAMPS[case[0]][1](x, BOUND)
        is_equal = level == (BOUND if case[2] == "bound" else x)
        assert row == [1000 if is_equal else level * (lane < level) for lane in range(32)]


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=" ".join)
@pytest.mark.parametrize("assembler", ["cuda", "cuda -arch=sm_80"], ids=["ptxas", "driver"])
def test_a_clamp_is_compared_rightly(case, assembler):
    check(case, assembler, "cuda")


def fused_clamps(code):
    """The `VIMNMX.RELU` instructions with a predicate result. Code sections are aligned to whole instructions."""
    code = code[code.index(b"\x7fELF") :]
    words = struct.iter_unpack("<QQ", code[: len(code) // 16 * 16])
    return [low for low, high in words if low & 0xF1FF == 0x7048 and high >> 12 & 1 and high >> 17 & 63 != 63]


@pytest.mark.parametrize("case", [case for case in CASES if case[1:] == ("constant", "bound")], ids=" ".join)
def test_no_faulty_instruction_is_left_in_the_machine_code(case, tmp_path):
    tileweave.compile(program(*case), target="cuda -arch=sm_90").export_artifact(tmp_path / "kernel")
    assert not fused_clamps((tmp_path / "kernel").read_bytes())


CHAINS = {
    "maxima": (lambda x, y, z: T.max(T.max(-x, y), z), lambda x, y, z: max(-x, y, z)),
    "minima": (lambda x, y, z: T.min(T.min(-x, y), 0), lambda x, y, z: min(-x, y, 0)),
    "magnitude": (lambda x, y, z: T.max(T.max(x, 0 - x), y), lambda x, y, z: max(abs(x), y)),
    "selects": (lambda x, y, z: T.max(T.if_then_else(-x > y, -x, y), z), lambda x, y, z: max(-x, y, z)),
}


def chained(chain, dtype):
    @T.prim_func
    def choose(values: T.Tensor((3, 64), dtype), y: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                y[i] = CHAINS[chain][0](values[0, i], values[1, i], values[2, i])

    return choose


@pytest.mark.gpu
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("assembler", ["cuda", "cuda -arch=sm_80"], ids=["ptxas", "driver"])
def test_a_chain_of_extrema_keeps_its_negation(chain, dtype, assembler):
    values = torch.randint(-50, 50, (3, 64), dtype=dtype, device="cuda")
    y = tileweave.compile(chained(chain, dtype), out_idx=[1], target=assembler)(values)
    assert y.tolist() == [CHAINS[chain][1](*column) for column in values.T.tolist()]


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_no_negation_reaches_a_chain_of_signed_extrema(chain, dtype):
    ptx = tileweave.compile(chained(chain, dtype), target="cuda -arch=sm_90")._program.artifact.ptx
    assert "neg.s" not in ptx or ptx.count("max.s") + ptx.count("min.s") < 2


@T.prim_func
def crowded(x: T.Tensor((128, 100), "int32"), y: T.Tensor((2, 400, 32), "float16")):
    """Each thread holds 512 halves, which it gets back from shared memory one by one."""
    with T.Kernel(1, threads=32):
        tile = T.alloc_fragment((128, 100), "float16")
        T.copy(x, tile)
        rows = T.view(tile, (400, 32))
        if T.get_thread_binding() == 20:
            rows[3, 3] = rows[5, 1]
        T.copy(rows, y[0, :, :])
        for i, j in T.Parallel(400, 32):
            y[1, i, j] = rows[i, j]


@pytest.mark.gpu
@pytest.mark.parametrize("assembler", ["cuda", "cuda -arch=sm_80"], ids=["ptxas", "driver"])
def test_halves_survive_being_spilled(assembler):
    x = torch.randint(-1000, 1000, (128, 100), dtype=torch.int32, device="cuda")
    wanted = x.half().view(400, 32)
    wanted[3, 3] = wanted[5, 1]
    assert torch.equal(tileweave.compile(crowded, out_idx=[1], target=assembler)(x), wanted.expand(2, -1, -1))
