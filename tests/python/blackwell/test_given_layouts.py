"""The hardware addresses some buffers itself, so a layout from T.annotate_layout cannot reorder them."""

import pytest

import tileweave
import tileweave.language as T
from gemm_cases import whole_numbers


def backwards(buffer):
    *_, columns = buffer.shape
    return {buffer: T.Layout(buffer.shape, lambda i, j: (i, columns - 1 - j))}


def gather(takes_address):
    @T.prim_func
    def main(A: T.Tensor((16, 64), "float16"), Out: T.Tensor((4, 64), "float16")):
        with T.Kernel(1, threads=128):
            rows, arrived = T.alloc_shared((4, 64), "float16"), T.alloc_barrier(1)
            T.annotate_layout(backwards(rows))
            if T.get_thread_binding() == 0:
                T.mbarrier_expect_tx(arrived, T.tma_gather4_bytes(64, "float16"))
                T.tma_gather4(A, rows, 0, [5, 1, 14, 9], barrier=arrived)
                T.mbarrier_arrive(arrived)
            T.mbarrier_wait_parity(arrived, 0)
            if takes_address:
                T.call_extern("handle", "inspect", T.address_of(rows[0, 0]))
            T.copy(rows, Out)

    return main


def test_gathered_rows_keep_their_indices(check):
    a = whole_numbers(16, 64, device="cpu")
    check(gather(False), (a,), a[[5, 1, 14, 9]])


def test_a_gather_cannot_follow_a_layout_that_a_pointer_could_see():
    with pytest.raises(tileweave.CompileError, match="cannot follow the layout that `rows` is given"):
        tileweave.compile(gather(True), target="sim -arch=sm_100")


def test_a_gemm_in_tensor_memory_reads_its_operand_where_it_is(check):
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), C: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=128):
            a, total, done = (
                T.alloc_shared((128, 64), "float16"),
                T.alloc_tmem((128, 128), "float32"),
                T.alloc_barrier(1),
            )
            T.annotate_layout(backwards(a))
            T.copy(A, a)
            T.tcgen05_gemm(a, a, total, transpose_B=True, mbar=done, clear_accum=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(total, C)

    a = whole_numbers(128, 64, device="cpu")
    check(main, (a,), a.double() @ a.double().T)
    assert "a_plain" not in str(tileweave.compile(main, -1, target="sim -arch=sm_100").explain())
