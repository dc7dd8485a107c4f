"""Blackwell's instructions that no other compiler's code covers, against the PTX manual."""

import numpy as np
import pytest

import raw_cuda


def run(source, arch, **arguments):
    raw_cuda.load(*raw_cuda.compile_cuda(source, True, arch))(**arguments)


@pytest.mark.parametrize(
    ("instruction", "reference"),
    [("max", np.fmax.reduce), ("min.NaN", np.minimum.reduce), ("max.abs", lambda x: np.fmax.reduce(abs(x)))],
)
def test_extrema_of_three(instruction, reference):
    x, y = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32), np.zeros(32, np.float32)
    x[0, :3] = x[1, 2:5] = x[2, [2, 7]] = np.nan
    source = f"""KERNEL(float* x, float* y) {{
      x += threadIdx.x;
      asm("{instruction}.f32 %0, %1, %2, %3;" : "=f"(y[threadIdx.x]) : "f"(x[0]), "f"(x[32]), "f"(x[64]));
    }}"""
    run(source, "sm_100a", x=x, y=y)
    np.testing.assert_array_equal(y, reference(x))


@pytest.mark.parametrize(
    ("name", "code", "value"), [("e2m1", 0b00110100, -3), ("e2m3", 0b011111, 7.5), ("e3m2", 1, 1 / 16)]
)
def test_small_floats_that_have_a_byte_each(name, code, value):
    source = f"""KERNEL(float4* out) {{
      float4& d = out[threadIdx.x];
      asm("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.{name}.e4m3.f32 "
          "{{%0, %1, %2, %3}}, {{%4, %4, %4, %4}}, {{%5, %5}}, {{%6, %6, %6, %6}};"
          : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w) : "r"({code * 0x01010101}), "r"(0x38383838), "f"(1.0f));
    }}"""
    out = np.zeros(128, np.float32)
    run(source, "sm_120a", out=out)
    assert (out == 32 * value + 1).all()
