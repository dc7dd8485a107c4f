"""Comparisons of clamps, which some versions of ptxas get wrong. Only a GPU runs the machine code."""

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
