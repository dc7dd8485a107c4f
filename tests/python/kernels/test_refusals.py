"""A kernel that has no meaning, or is beyond a limit, is refused at its own line and in its own names."""

import contextlib
import linecache

import pytest

import tileweave
import tileweave.language as T
from gemm_cases import Gemm

pytestmark = pytest.mark.usefixtures("tiles_as_written")


@contextlib.contextmanager
def refused(*words, at):
    """The block raises a `CompileError` that has these words, and that points at a line which holds `at`."""
    with pytest.raises(tileweave.CompileError) as caught:
        yield
    error = caught.value
    assert [word for word in words if word not in str(error)] == [], str(error)
    assert at in linecache.getline(error.file, error.line), str(error)
    assert at in str(error)


def compile_body(body, threads=128):
    staged = T.macro(body)

    @T.prim_func
    def kernel(X: T.Tensor((256, 256), "float32")):
        with T.Kernel(1, threads=threads):
            staged(X)

    return tileweave.compile(kernel)


def test_gemm_shapes_that_disagree_are_named_with_a_remedy():
    def body(X):
        left = T.alloc_shared((128, 32), "float16")
        right = T.alloc_shared((64, 32), "float16")
        T.gemm(left, right, T.alloc_fragment((128, 64), "float32"))

    with refused("`left`", "`right`", "32", "64", "transpose_B=True", "staged(X)", at="T.gemm(left"):
        compile_body(body)


def test_a_constant_slice_may_not_pass_the_end_of_an_on_chip_buffer():
    def body(X):
        tile = T.alloc_shared((32, 32), "float32")
        T.copy(tile[16:48, :], X[0, 0])

    with refused("tile", "48", "32", at="tile[16:48, :]"):
        compile_body(body)


def test_too_much_shared_memory_lists_the_buffers():
    case = Gemm(size=(256, 256, 1024), tile=(256, 128, 512), threads=256)
    with refused("393216", "232448", "`A_tile` takes 262144", "`B_tile` takes 131072", at="T.Kernel"):
        tileweave.compile(case.function(), target="sim -arch=sm_90")


def test_a_fragment_has_a_limit_on_its_size():
    def body(X):
        huge = T.alloc_fragment((4096, 4096), "float32")
        T.copy(X[0, 0], huge)

    with refused("`huge`", "131072", "limit", at="huge = "):
        compile_body(body)


def test_a_gemm_has_a_limit_on_its_length():
    def body(X):
        tile = T.alloc_shared((256, 256), "float16")
        T.gemm(tile, tile, T.alloc_fragment((256, 256), "float32"))

    with refused("256 x 256 x 256", "8192 instructions", "limit", at="T.gemm(tile"):
        compile_body(body, threads=32)


def test_nested_unrolling_has_a_limit():
    def body(X):
        for i in T.unroll(1000):
            for j in T.unroll(1000):
                X[i, j] = 0

    with refused("unrolled", "65536", "T.serial", at="for j in"):
        compile_body(body)


def test_nesting_has_a_limit():
    @T.macro
    def nest(X, depth):
        if depth > 0:
            for i, j, k in T.grid(2, 2, 2):
                X[i + j, k] = 0
                nest(X, depth - 1)

    def body(X):
        nest(X, 70)

    with refused("nest more than 200 deep", at="T.grid"):
        compile_body(body)
