"""Matrix instructions, against NumPy. Small integers make every sum exact, so results are equal on either device."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from raw_cuda import run

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}


def small_integers(kind, shape, seed):
    return np.random.default_rng(seed).integers(0 if kind == "u8" else -3, 4, shape).astype(TYPES[kind])


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


def operand_fragments(matrix):
    """[thread, register]: four lanes share a piece of a row, and registers go down by 8 rows before they go across."""
    words = np.ascontiguousarray(matrix).view(np.uint64 if matrix.itemsize == 8 else np.uint32)
    halves = min(len(matrix) // 8, 2)
    return (
        words.reshape(-1, halves, 8, words.shape[1] // 4, 4)
        .transpose(0, 2, 4, 3, 1)
        .reshape(-1, halves * words.shape[1] // 4)
    )


def accumulator_coordinates(rows, columns):
    halves = min(rows // 8, 2)
    t, i = np.ogrid[: max(rows // 16, 1) * 32, : columns // 4 * halves]
    return t // 32 * 16 + t % 32 // 4 + i // 2 % halves * 8, i // (2 * halves) * 8 + t % 4 * 2 + i % 2


def registers(first, count):
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def bindings(constraint, name, count):
    return ", ".join(f'"{constraint}"({name}[{count} * t + {i}])' for i in range(count))


@pytest.mark.parametrize(
    ("m", "k", "a_type", "b_type", "c_type"),
    [
        *[(16, k, t, t, c) for k in (8, 16) for t, c in (("f16", "f32"), ("f16", "f16"), ("bf16", "f32"))],
        *[(16, k, "tf32", "tf32", "f32") for k in (4, 8)],
        *[(m, k, "f64", "f64", "f64") for m, k in ((8, 4), (16, 4), (16, 8), (16, 16))],
        *[(m, k, "s8", b, "s32") for m, k, b in ((8, 16, "s8"), (16, 16, "u8"), (16, 32, "s8"))],
        (16, 32, "e4m3", "e5m2", "f32"),
    ],
)
def test_mma_multiplies_fragments(target, m, k, a_type, b_type, c_type):
    a, b, c = small_integers(a_type, (m, k), 0), small_integers(b_type, (8, k), 1), small_integers(c_type, (m, 8), 2)
    where = accumulator_coordinates(m, 8)
    fa, fb, fc = operand_fragments(a).copy(), operand_fragments(b).copy(), np.ascontiguousarray(c[where])
    word, constraint = ("u64", "l") if c_type == "f64" else ("u32", "r")
    na, nb, nc = fa.shape[1], fb.shape[1], fc[0].nbytes // fa.itemsize
    source = f"""KERNEL({word}* a, {word}* b, {word}* c) {{
      const u32 t = threadIdx.x;
      asm("mma.sync.aligned.m{m}n8k{k}.row.col.{c_type}.{a_type}.{b_type}.{c_type} "
          "{registers(0, nc)}, {registers(nc, na)}, {registers(nc + na, nb)}, {registers(0, nc)};"
          : {bindings("+" + constraint, "c", nc)} : {bindings(constraint, "a", na)}, {bindings(constraint, "b", nb)});
    }}"""
    run(source, target, a=fa, b=fb, c=fc)
    assert_array_equal(fc, (product(a, b) + c)[where])


def shared_image(tile, swizzle, transposed):
    """A tile as TMA would store it, in boxes of `swizzle` bytes (16 for none), and the descriptor of each K step."""
    stored = np.ascontiguousarray(tile.T if transposed else tile).view(np.uint8)
    box = len(stored) * swizzle
    row, byte = np.ogrid[: stored.shape[0], : stored.shape[1]]
    address = byte // swizzle * box + row * swizzle + byte % swizzle
    image = np.zeros(32768, np.uint8)
    image[address ^ (address >> 7 & swizzle // 16 - 1) << 4] = stored
    leading, stride = (128, box) if transposed and swizzle == 16 else (box, 8 * swizzle)
    starts = [16 * s * swizzle if transposed else 32 * s // swizzle * box + 32 * s % swizzle for s in range(4)]
    mode = {16: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return image, np.array([s >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62 for s in starts], np.uint64)


def wgmma(target, a, b, types, a_from="rows", b_from="rows", swizzle=128):
    """The product of A[64, K] and B[N, K], in four steps. An operand comes from rows, columns or registers."""
    c_type, n = types.split(".")[0], len(b)
    where = accumulator_coordinates(64, n)
    c = np.full((128, n // 2), 7, TYPES[c_type])
    count = c[0].nbytes // 4
    (image_a, steps_a), (image_b, steps_b) = (
        shared_image(tile, swizzle, how == "columns") for tile, how in ((a, a_from), (b, b_from))
    )
    flags = [1, 1] if c_type != "s32" else []
    flags += [int(how == "columns") for how in (a_from, b_from) if how != "registers" and a.itemsize == 2]
    source = f"""KERNEL(const uint4* image, const u64* steps, const uint4* fragments, u32* c) {{
      extern __shared__ __align__(1024) uint4 tiles[];
      const u32 t = threadIdx.x, base = shared_address(tiles) >> 4;
      for (u32 i = t; i < 4096; i += 128) tiles[i] = image[i];
      proxy_fence();
      __syncthreads();
      for (u32 s = 0; s < 4; ++s) {{
        const uint4 a = fragments[4 * t + s];
        asm volatile("{{ .reg .pred p; setp.ne.u32 p, %{count + 6}, 0; wgmma.fence.sync.aligned;"
            "wgmma.mma_async.sync.aligned.m64n{n}k{32 // a.itemsize}.{types} {registers(0, count)}, "
            "{registers(count, 4) if a_from == "registers" else f"%{count + 4}"}, %{count + 5}, "
            "{", ".join(map(str, ["p", *flags]))}; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }}"
            : {bindings("+r", "c", count)}
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(steps[s] + base), "l"(steps[4 + s] + base + 2048), "r"(s)
            : "memory");
      }}
    }}"""
    image, steps = np.concatenate([image_a, image_b]), np.concatenate([steps_a, steps_b])
    run(source, target, block=128, shared_bytes=65536, image=image, steps=steps, a=operand_fragments(a).copy(), c=c)
    result = np.zeros((64, n))
    result[where] = c
    return result


@pytest.mark.parametrize("a_from", ["rows", "registers"])
@pytest.mark.parametrize(
    ("types", "n"),
    [
        ("f32.f16.f16", 256),
        ("f16.f16.f16", 24),
        ("f32.bf16.bf16", 8),
        ("f32.tf32.tf32", 40),
        ("f32.e4m3.e5m2", 64),
        ("f16.e4m3.e4m3", 16),
        ("s32.s8.s8", 32),
        ("s32.u8.s8", 16),
    ],
)
def test_wgmma_multiplies_every_type(target, types, n, a_from):
    _, a_type, b_type = types.split(".")
    k = 128 // np.dtype(TYPES[a_type]).itemsize
    a, b = small_integers(a_type, (64, k), 0), small_integers(b_type, (n, k), 1)
    assert_array_equal(wgmma(target, a, b, types, a_from), product(a, b))


@pytest.mark.parametrize("swizzle", [16, 32, 64, 128])
@pytest.mark.parametrize(("a_from", "b_from"), [("rows", "rows"), ("columns", "columns"), ("registers", "columns")])
def test_wgmma_follows_its_descriptors(target, swizzle, a_from, b_from):
    a, b = small_integers("f16", (64, 64), 0), small_integers("f16", (128, 64), 1)
    assert_array_equal(wgmma(target, a, b, "f32.f16.f16", a_from, b_from, swizzle), product(a, b))


@pytest.mark.parametrize(("kind", "tolerance"), [("f16", 1e-6), ("bf16", 1e-6), ("tf32", 1e-6), ("e4m3", 1e-3)])
def test_wgmma_sums_real_numbers_to_a_tolerance(target, kind, tolerance):
    k = 128 // np.dtype(TYPES[kind]).itemsize
    a, b = np.random.default_rng(0).normal(size=(2, 64, k)).astype(TYPES[kind])
    got = wgmma(target, a, b, f"f32.{kind}.{kind}")
    if kind == "tf32":  # The 13 low bits are ignored.
        a, b = ((x.view(np.uint32) >> 13 << 13).view(np.float32) for x in (a, b))
    assert np.linalg.norm(got - product(a, b)) < tolerance * np.linalg.norm(product(a, b))


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("transposed", [False, True])
def test_ldmatrix_and_stmatrix_move_rows_to_and_from_fragments(target, count, transposed):
    form = f"sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    source = f"""KERNEL(const uint4* rows, u32* held, uint4* copy) {{
      __shared__ uint4 from[32], to[32];
      const u32 t = threadIdx.x;
      from[31 - t] = rows[t];
      to[t] = uint4{{}};
      __syncwarp();
      asm volatile("ldmatrix.{form} {registers(0, count)}, [%{count}];"
                   : {bindings("=r", "held", count)} : "r"(shared_address(from + 31 - t)) : "memory");
      PTX("stmatrix.{form} [%0], {registers(1, count)};", "r"(shared_address(to + t)), {bindings("r", "held", count)});
      __syncwarp();
      copy[t] = to[t];
    }}"""
    matrices = np.arange(1, 257, dtype=np.uint16).reshape(4, 8, 8)
    held, copy = np.zeros((32, count, 2), np.uint16), np.ones_like(matrices)
    run(source, target, rows=matrices, held=held, copy=copy)
    oriented = matrices.transpose(0, 2, 1) if transposed else matrices
    assert_array_equal(held, oriented[:count].reshape(count, 32, 2).transpose(1, 0, 2))
    assert_array_equal(copy, matrices * (np.arange(4) < count)[:, None, None])
