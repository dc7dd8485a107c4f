"""carver, Analyzer and plot_layout."""

import math

import pytest
import torch
import torch.nn.functional as F

import tileweave
import tileweave.language as T
from host_kernels import add, matmul
from kernel_runner import floats, random, run
from tileweave.compat._tools import _templates as carver
from tileweave.compat._tools._analyzer import Analyzer
from tileweave.compat._tools._arch import CUDA
from tileweave.compat._tools._plots import plot_layout

FLOAT32 = dict.fromkeys(("in_dtype", "out_dtype", "accum_dtype"), "float32")
HOPPER = CUDA("cuda -arch=sm_90")


def test_the_work_of_a_gemm_is_counted_and_bounds_its_time():
    result = Analyzer.analysis(matmul(256, 128, 512), HOPPER)
    assert result.total_flops == 2 * 256 * 128 * 512
    assert result.total_global_bytes == 4 * 2 * (2 * 64 * 512 * 2) + 256 * 128 * 4
    assert result.estimated_time >= result.total_flops / (result.expected_tflops * 1e12)
    assert Analyzer.analysis(matmul(256, 128, 512), CUDA("cuda -arch=sm_80")).estimated_time > result.estimated_time


def test_a_dynamic_size_is_given_or_guessed_with_a_warning():
    assert Analyzer.analysis(add(), HOPPER, {"n": 1024}).total_global_bytes == 3 * 4 * 1024
    with pytest.warns(RuntimeWarning, match="host_kernels.py"):
        Analyzer.analysis(add(), HOPPER)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_recommended_tilings_of_a_gemm_compile(arch):
    target = f"cuda -arch={arch}"
    hints = carver.MatmulTemplate(4096, 4096, 4096).with_arch(CUDA(target)).recommend_hints(topk=3)
    assert len(hints) == 3
    for hint in hints:
        assert min(hint.block) >= 64
        assert "mma" in tileweave.lower(tiled_by(hint), target).kernel_source


def tiled_by(hint):
    (rows, columns), (depth,), Matrix = hint.block, hint.rstep, T.Tensor((4096, 4096), "float16")

    @T.prim_func
    def main(A: Matrix, B: Matrix, C: Matrix):
        threads = 32 * math.prod(hint.block) // math.prod(hint.warp)
        with T.Kernel(4096 // rows, 4096 // columns, threads=threads) as (i, j):
            left, right = T.alloc_shared((rows, depth), "float16"), T.alloc_shared((columns, depth), "float16")
            total = T.alloc_fragment((rows, columns), "float32")
            T.clear(total)
            for k in T.Pipelined(4096 // depth, num_stages=hint.pipeline_stage):
                T.copy(A[i * rows, k * depth], left)
                T.copy(B[j * columns, k * depth], right)
                T.gemm(left, right, total, transpose_B=True)
            T.copy(total, C[i * rows, j * columns])

    return main


def test_a_small_gemm_gets_smaller_tiles_than_a_large_one():
    small, large = (carver.MatmulTemplate(n, n, n).with_arch(HOPPER).recommend_hints(1)[0] for n in (256, 8192))
    assert math.prod(small.block) < math.prod(large.block)


def convolve(image, filters):
    return F.conv2d(image.permute(0, 3, 1, 2), filters.permute(3, 2, 0, 1), stride=2, padding=1).permute(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("template", "shapes", "reference"),
    [
        (carver.MatmulTemplate(5, 6, 7, with_bias=True, **FLOAT32), [(5, 7), (6, 7), (6,)], F.linear),
        (carver.GEMVTemplate(6, 7, trans_B=False, **FLOAT32), [(1, 7), (7, 6)], torch.matmul),
        (carver.ConvTemplate(2, 3, 5, 5, 4, 3, 2, 1, 1, **FLOAT32), [(2, 5, 5, 3), (3, 3, 3, 4)], convolve),
        (carver.GeneralReductionTemplate("SRS", [3, 4, 5], "float32"), [(3, 4, 5)], lambda x: x.sum(1)),
        (carver.ElementwiseTemplate([3, 50], "float32"), [(3, 50)], lambda x: x + 1),
        (
            carver.FlashAttentionTemplate(1, 2, 4, 6, 6, is_causal=True, **FLOAT32),
            [(2, 6, 4)] * 3,
            lambda *operands: F.scaled_dot_product_attention(*operands, is_causal=True),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_template_has_tilings_and_a_kernel_that_computes_it(template, shapes, reference):
    assert template.recommend_hints(2)
    operands = [random(*shape, seed=seed) / 4 for seed, shape in enumerate(shapes)]
    expected = reference(*operands)
    torch.testing.assert_close(run(template.equivalent_function(), *operands, floats(*expected.shape)), expected)


def test_a_template_refuses_sizes_that_mean_nothing():
    with pytest.raises(ValueError, match="the `K` of MatmulTemplate cannot be 0"):
        carver.MatmulTemplate(4, 4, 0)


def test_a_plot_labels_each_element(tmp_path, capsys):
    fragment = T.Fragment((2, 4), forward_thread_fn=lambda i, j: j, forward_index_fn=lambda i, j: i)
    plot_layout(fragment, tmp_path / "new", "rows", verbose=True, formats="svg, png")
    assert "(1, 3): T3 L1" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["rows.png", "rows.svg"]
    plot_layout(T.Layout((2, 4), lambda i, j: (j, i)), tmp_path, verbose=True, view="output")
    assert "(3, 0): 0,3" in capsys.readouterr().out
