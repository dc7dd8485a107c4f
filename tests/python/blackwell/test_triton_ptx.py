"""The simulator runs what Triton and Gluon generate for Blackwell, and agrees with torch."""

import pytest
import torch

import tileweave

pytest.importorskip("triton", minversion="3.9")

from triton.experimental.gluon.language import NVMMASharedLayout

import triton_kernels as kernels
from foreign_ptx import Described, run

# Triton writes no tcgen05.fence.
pytestmark = pytest.mark.filterwarnings("ignore:possible race on tensor memory")

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
E2M1_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def integers(*shape, dtype=torch.float16, bound=3):
    """Small, so that no sum is rounded."""
    return torch.randint(-bound, bound + 1, shape).to(dtype)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "types", "m", "n", "step", "major"),
    [
        ("f16", (torch.float16, torch.float16, torch.float32), 128, 128, 64, "kn"),
        ("f16", (torch.bfloat16, torch.bfloat16, torch.float32), 64, 64, 32, "mk"),
        ("f16", (torch.float16, torch.float16, torch.float16), 128, 16, 16, "kn"),
        ("tf32", (torch.float32, torch.float32, torch.float32), 128, 32, 32, "kk"),
        ("tf32", (torch.float32, torch.float32, torch.float32), 64, 64, 32, "mn"),
        ("f8f6f4", (E4M3, E5M2, torch.float32), 128, 64, 64, "mn"),
        ("i8", (torch.int8, torch.int8, torch.int32), 128, 32, 64, "kk"),
    ],
)
def test_products(kind, types, m, n, step, major):
    k = 3 * step
    a = integers(m, k, dtype=types[0]) if major[0] == "k" else integers(k, m, dtype=types[0]).T
    b = integers(n, k, dtype=types[1]).T if major[1] == "k" else integers(k, n, dtype=types[1])
    c = torch.zeros(m, n, dtype=types[2])
    run(kernels.product, a, b, c, M=m, N=n, K=k, STEP=step, MAJOR=major, expect=[f"kind::{kind}"])
    assert_equal(c, a.double() @ b.double())


@pytest.mark.parametrize("m", [64, 128])
def test_an_operand_in_tensor_memory(m):
    a, b, c = integers(m, 64), integers(64, 64), torch.zeros(m, 64)
    run(kernels.chain, a, b, c, M=m, expect=["tcgen05.st"])
    assert_equal(c, a.double() @ b.double() @ b.double())


def scaled_operand(rows, k, name, group):
    """The stored elements and factors, and the values that they stand for."""
    exponents = torch.randint(-1, 2, (rows, k // group))
    factors = (exponents + 127).to(torch.uint8) if group == 32 else (1.5 * 2.0**exponents).to(E4M3)
    if name == "e2m1":
        codes = torch.randint(16, (rows, k))
        stored, values = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8), E2M1_VALUES[codes]
    else:
        stored = values = integers(rows, k, dtype=E4M3 if name == "e4m3" else E5M2)
    scale = 2.0**exponents if group == 32 else factors.float()
    return stored, factors, values.double() * scale.repeat_interleave(group, 1)


@pytest.mark.parametrize(
    ("capability", "kind", "types", "group"),
    [
        (100, "mxf8f6f4", ("e4m3", "e5m2"), 32),
        (100, "mxf8f6f4", ("e4m3", "e2m1"), 32),
        (100, "mxf4", ("e2m1", "e2m1"), 32),
        (100, "mxf4nvf4", ("e2m1", "e2m1"), 16),
        (120, "mxf8f6f4", ("e4m3", "e5m2"), 32),
        (120, "mxf4", ("e2m1", "e2m1"), 32),
        (120, "mxf4nvf4", ("e2m1", "e2m1"), 16),
    ],
)
def test_block_scales(capability, kind, types, group):
    m, n, k = 128, 128 if capability == 100 else 32, 256 if capability == 100 else 128
    (a, sa, a_values), (b, sb, b_values) = scaled_operand(m, k, types[0], group), scaled_operand(n, k, types[1], group)
    c = torch.zeros(m, n)
    expect = ["tcgen05.mma" if capability == 100 else "mma.sync", f"kind::{kind}", "block_scale"]
    run(kernels.scaled, a, b, sa, sb, c, M=m, N=n, K=k, TYPES=types, GROUP=group, capability=capability, expect=expect)
    assert_equal(c, a_values @ b_values.T)


@pytest.mark.parametrize("seed", range(3))
def test_warps_with_roles(seed):
    a, b, c = integers(256, 320), integers(128, 320), torch.zeros(256, 128)
    tensors = Described(a, (128, 64)), Described(b, (128, 64)), Described(c, (128, 128))
    with tileweave.simulation(seed=seed):
        run(kernels.specialized, *tensors, 5, grid=(2, 1), expect=["tcgen05.commit", "setmaxnreg"])
    assert_equal(c, a.double() @ b.double().T)


def test_rows_are_gathered_and_scattered():
    source, target = integers(50, 128, bound=99), torch.zeros(40, 64, dtype=torch.float16)
    rows, places = torch.randperm(50)[:32].int(), torch.randperm(40)[:32].int()
    rows[5] = 50  # Outside the tensor, so it reads as zeros.
    expected = torch.zeros_like(target)
    expected[places] = torch.cat([source, torch.zeros(1, 128).half()])[rows, 32:96]
    described = Described(source, (1, 64)), Described(target, (1, 64))
    run(kernels.move_rows, *described, rows, places, expect=["gather4", "scatter4"])
    assert_equal(target, expected)


@pytest.mark.parametrize(
    ("dtype", "m", "store", "load", "expect"),
    [
        (torch.float32, 128, "32x32b", "16x64b", ["st.sync.aligned.32x32b", "ld.sync.aligned.16x64b"]),
        (torch.float32, 128, "16x128b", "32x32b", ["st.sync.aligned.16x128b", "ld.sync.aligned.32x32b"]),
        (torch.float32, 128, "32x32b", "16x256b", ["st.sync.aligned.32x32b", "ld.sync.aligned.16x256b"]),
        (torch.float32, 64, "16x256b", "32x32b", ["st.sync.aligned.16x256b", "ld.sync.aligned.16x32bx2"]),
        (torch.float16, 128, "32x32b", "16x128b", ["unpack::16b", ".pack::16b"]),
    ],
)
def test_cells_stored_in_one_shape_are_loaded_in_another(dtype, m, store, load, expect):
    x, y = torch.randn(m, 64).to(dtype), torch.zeros(m, 64, dtype=dtype)
    run(kernels.reshape, x, y, M=m, STORE=store, LOAD=load, STRIDE=4 // x.element_size(), expect=expect)
    assert_equal(y, x)


@pytest.mark.parametrize(("n", "swizzle", "shape"), [(16, 32, "128x256b"), (64, 128, "128x256b")])
def test_copies_from_shared_memory(n, swizzle, shape):
    x, y = torch.randn(128, n), torch.zeros(128, n)
    run(kernels.copy_in, x, y, N=n, SWIZZLE=swizzle, expect=[shape])
    assert_equal(y, x)


@pytest.mark.parametrize("m", [128, 256])
def test_a_pair_of_blocks(m):
    a, b, c = integers(m, 128), integers(128, 128), torch.zeros(m, 128)
    rows, columns = (NVMMASharedLayout(128, 16, cga_layout=[split]) for split in ([1, 0], [0, 1]))
    tensors = Described(a, (m, 64), rows), Described(b, (64, 128), columns), c
    for seed in range(3):
        with tileweave.simulation(seed=seed):
            run(kernels.pair, *tensors, M=m, N=128, options=(("num_ctas", 2),), expect=["mma.cta_group::2"])
        assert_equal(c, a.double() @ b.double())


def test_blocks_take_over_the_work_of_those_that_have_not_started():
    outcomes = set()
    for seed in range(4):
        owners = torch.full((60,), -1, dtype=torch.int32)
        with tileweave.simulation(seed=seed, multiprocessors=1):
            run(kernels.steal, owners, grid=(12, 5), expect=["try_cancel"])
        assert owners.min() >= 0 and len(owners.unique()) < 60
        assert torch.equal(owners[owners], owners)  # A block that ran did its own work.
        outcomes.add(tuple(owners.tolist()))
    assert len(outcomes) > 1


def test_packed_arithmetic_and_wide_accesses():
    x, y = integers(128, 8, dtype=torch.float32, bound=20), torch.zeros(128, 8)
    run(kernels.packed_arithmetic, x, y, expect=["fma.rn.f32x2", "ld.global.v8", "st.global.v8"])
    assert_equal(y, 2 * x**3 - 2 * x + x.amax(1, True) * x.amin(1, True))
