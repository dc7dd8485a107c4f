"""The names that `T` has from TVM's script, and the ways to write a kernel that come with them."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


def test_a_handle_is_matched_to_a_tensor_and_blocks_only_group():
    @T.prim_func
    def main(handle: T.handle):
        T.func_attr({"tir.noalias": True})
        x = T.match_buffer(handle, (4, 8), "int32")
        with T.Kernel(1, threads=32), T.sblock("root"):
            T.reads(x[:, :])
            T.writes(x[:, :])
            for i, j in T.Parallel(4, 8):
                x[i, j] = T.Add(T.Mul(i, T.IntImm("int32", 8)), T.Div(-j, 2))

    assert_equal(run(main, ints(4, 8)), torch.arange(4)[:, None] * 8 - torch.arange(8) // 2)


def test_a_safe_value_holds_in_its_block():
    @T.prim_func
    def main(x: T.Tensor((3,), "int32"), y: T.Tensor((5, 4), "int32")):
        with T.Kernel(1):
            T.annotate_safe_value({x: -1})
            T.copy(x[0:4], y[0, :])
            with T.sblock():
                T.annotate_safe_value({x: -2})
                T.copy(x[0:4], y[1, :])
                with T.sblock():
                    T.annotate_safe_value({x: -3})
                    for i in T.Parallel(3):
                        x[i] += 10
                    T.copy(x[0:4], y[2, :])
                T.copy(x[0:4], y[3, :])
            T.copy(x[0:4], y[4, :])

    expected = [[5, 5, 5, -1], [5, 5, 5, -2], [15, 15, 15, -3], [15, 15, 15, -2], [15, 15, 15, -1]]
    assert_equal(run(main, ints(3, value=5), ints(5, 4)), expected)


def test_tvm_access_ptr_counts_in_the_type_that_it_is_given():
    @T.prim_func
    def main(x: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            T.import_source("__device__ void mark(short* at) { *at = 1; }")
            T.call_extern("handle", "mark", T.tvm_access_ptr(T.type_annotation("int16"), x.data, 3, 1, 2))

    assert_equal(run(main, ints(4, value=0)), [0, 1 << 16, 0, 0])


def test_lanes_are_shuffled_and_extracted():
    @T.prim_func
    def main(x: T.Tensor((8,), "float32"), y: T.Tensor((5,), "float32")):
        with T.Kernel(1, threads=1):
            low, high = x[T.Ramp(0, 1, 4)], x[T.Ramp(4, 1, 4)]
            y[T.Ramp(0, 1, 4)] = T.Shuffle([low, high], [7, 0, 5, 2])
            y[4] = T.extract_lane(high, 2)

    assert_equal(run(main, torch.arange(8.0), floats(5)), [7, 0, 5, 2, 6])


def test_a_negative_index_counts_from_the_end_in_each_lane_and_branch():
    @T.prim_func
    def main(x: T.Tensor((8,), "int32"), y: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=1):
            y[T.Ramp(0, 1, 4)] = x[T.Ramp(-2, 1, 4)]
            for i in T.serial(-2, 2):
                if i < 0:
                    y[6 + i] = x[i]
                else:
                    y[6 + i] = x[i] + 10

    assert_equal(run(main, torch.arange(8, dtype=torch.int32), ints(8)), [6, 7, 0, 1, 6, 7, 10, 11])


def test_an_object_keeps_variables_and_its_methods_are_inlined():
    @T.meta_class
    class Counter:
        def __init__(self):
            self.count = T.alloc_var("int32", 0)

        def add_if_odd(self, value):
            if T.likely(value % 2 == 1):
                self.count += value

    @T.inline
    def twice(value):
        return 2 * value

    @T.prim_func
    def main(out: T.Tensor((twice(1),), "int32")):
        with T.Kernel(1, threads=1):
            counter = T.meta_var(Counter())
            for i in T.serial(6):
                counter.add_if_odd(i)
            out[0] = twice(counter.count)

    assert_equal(run(main, ints(2)), [18, -7])


def test_a_prim_func_may_be_written_in_the_eager_style(device):
    @T.prim_func
    def negate(x):
        x: T.Tensor[(8,), T.float32]
        y = T.empty((8,), T.float32)
        with T.Kernel(1, threads=32, name="negate_all"):
            for i in T.Parallel(8):
                y[i] = -x[i]
        return y

    kernel, x = tileweave.compile(negate), random(8)
    assert_equal(kernel(x.to(device)).cpu(), -x)
    assert " negate_all(" in kernel.get_kernel_source()


def test_a_kernel_s_name_cannot_be_code():
    with refused("ASCII identifier"):

        @T.prim_func
        def main():
            with T.Kernel(1, name="f() {} void g"):  # here
                pass


SOURCE = """
extern "C" __global__ void shift(const float* a, float* b, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) b[i] = a[i] + n;
}
"""


@pytest.mark.parametrize("from_file", [False, True])
def test_a_kernel_of_cuda_text_gets_its_tensors_in_the_order_of_their_names(from_file, tmp_path):
    (path := tmp_path / "shift.cu").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    n = T.dynamic("n")

    @T.prim_func
    def main(b: T.Tensor((n,), "float32"), a: T.Tensor((n,), "float32")):
        source = path if from_file else SOURCE
        T.CUDASourceCodeKernel(T.ceildiv(n, 32), threads=32, source_code_or_path=source, entry_name="shift")

    a, b = random(40), floats(40)
    run(main, b, a)
    assert_equal(b, a + 40)


def test_a_missing_entry_is_refused_with_those_that_exist():
    with refused("Available entries: shift"):

        @T.prim_func
        def main():
            T.CUDASourceCodeKernel(1, source_code_or_path=SOURCE)  # here
