"""Faults that generated programs found, reduced. Seeds give other programs whenever the generator changes."""

import pytest
import torch

import tileweave
import tileweave.language as T
from evaluator import evaluate

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def check(target, device):
    def run(program, *shapes_and_types):
        expected = [torch.randint(-3, 4, shape).to(dtype) for shape, dtype in shapes_and_types]
        actual = [tensor.clone().to(device) for tensor in expected]
        evaluate(program, *expected)
        tileweave.compile(program, target=target)(*actual)
        for got, wanted in zip(actual, expected, strict=True):
            assert torch.equal(got.cpu(), wanted)

    return run


def test_a_branch_gets_its_barriers_inside_a_while_loop_of_one_thread_range(check):
    @T.prim_func
    def rotate(y: T.Tensor((2, 64), "int32")):
        with T.Kernel(1, threads=128):
            tx = T.get_thread_binding()
            if tx < 64:
                tile = T.alloc_shared((64,), "int32")
                iteration = T.alloc_var("int32")
                while iteration < 2:
                    T.clear(tile)
                    if tx % 3 != 0:
                        tile[tx] = tx + iteration
                        y[iteration, tx] = tile[(tx + 33) % 64]
                    iteration += 1

    check(rotate, ((2, 64), torch.int32))


def test_a_thread_reads_back_what_stmatrix_stored_for_it(check):
    @T.prim_func
    def doubled(a: T.Tensor((64, 64), "float16"), y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            factor = T.alloc_shared((64, 64), "float16")
            rounded = T.alloc_shared((64, 64), "float16")
            product = T.alloc_fragment((64, 64), "float32")
            T.copy(a, factor)
            T.gemm(factor, factor, product, clear_accum=True)
            T.copy(product, rounded)
            for i, j in T.Parallel(64, 64):
                product[i, j] += rounded[i, j]
            T.copy(product, y)
            T.copy(factor, a)

    check(doubled, ((64, 64), torch.float16), ((64, 64), torch.float32))


def test_the_last_shared_buffer_may_end_within_a_vector(check):
    @T.prim_func
    def running(x: T.Tensor((7,), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((7,), "int32")
            T.copy(x, tile)
            T.cummax(tile, reverse=True)
            T.copy(tile, x)

    check(running, ((7,), torch.int32))
