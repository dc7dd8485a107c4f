"""What a macro may ask about a buffer, a slice or an element."""

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, ints, run
from tileweave.compat import _buffers
from tileweave.compat._expressions import decl_buffer

X = torch.arange(32, dtype=torch.int32).reshape(4, 8)


@pytest.mark.parametrize(
    ("choose", "extents", "expected"),
    [
        (lambda x: x, None, X),
        (lambda x: x, [2, 3], X[:2, :3]),
        (lambda x: x[1, 2], None, X[1:2, 2:3]),
        (lambda x: x[1, 2], [4], X[1:2, 2:6]),
        (lambda x: x[1:3, 2:6], None, X[1:3, 2:6]),
        (lambda x: x[1:3, 2:6], [1, 8], X[1:2, 2:6]),
    ],
)
def test_a_region_is_a_slice_that_tile_operations_take(choose, extents, expected):
    @T.prim_func
    def main(x: T.Tensor((4, 8), "int32"), out: T.Tensor(expected.shape, "int32")):
        with T.Kernel(1):
            region = _buffers.to_buffer_region(choose(x), "r", extents)
            assert _buffers.retrieve_shape(region) == out.shape
            T.copy(region, out)

    assert_equal(run(main, X.clone(), ints(*expected.shape)), expected)


def test_the_offset_and_the_address_are_those_of_the_first_element():
    @T.prim_func
    def main(x: T.Tensor((4, 8), "int32"), out: T.Tensor((3,), "int32")):
        with T.Kernel(1, threads=1):
            buffer, out[0] = _buffers.retrieve_buffer_and_offset(x[1:3, 2:6])
            assert buffer == x
            for ignored in (0, 1):
                first = _buffers.retrieve_ptr(x[1:3, 2:6], ignore_last_ndim=ignored)
                out[1 + ignored] = T.make_tensor(first, (1,), "int32")[0]

    assert_equal(run(main, X.clone(), ints(3)), [10, 10, 8])


def test_a_buffer_or_a_type_can_be_asked_about_outside_a_function():
    tile, tensor = decl_buffer((4, 8), "int8", "tile", scope="shared"), decl_buffer((4, 8), strides=(16, 1))
    assert (tile.name, tile.shape, tile.dtype) == ("tile", [4, 8], "int8")
    assert _buffers.is_shared(tile) and _buffers.is_global(tensor)
    described = tile, tensor, T.Tensor((2, 3)), T.StridedTensor((2, 3), (5, 1)), T.Tensor(())
    assert list(map(_buffers.retrieve_stride, described)) == [[8, 1], [16, 1], [3, 1], [5, 1], []]
