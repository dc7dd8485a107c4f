"""T.gemm_sp on the sparse tensor-core instructions."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, random, run
from tileweave.compat._tensor_cores._sparse_operands import compress, randint_semi_sparse

pytestmark = pytest.mark.usefixtures("tiles_as_written")

M, N, K = 128, 64, 256


def product(values, metadata, b, transpose_b, threads, a_scope):
    kept, words = values.shape[1] // 2, metadata.shape[1] // 2
    accumulator = "int32" if values.dtype is torch.int8 else "float32"

    @T.prim_func
    def main(
        A: T.Tensor(values.shape, values.dtype),
        E: T.Tensor(metadata.shape, metadata.dtype),
        B: T.Tensor(b.shape, b.dtype),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            left, places = T.alloc_buffer((M, kept), A.dtype, a_scope), T.alloc_shared((M, words), E.dtype)
            right = T.alloc_shared((N, K // 2) if transpose_b else (K // 2, N), B.dtype)
            total = T.alloc_fragment((M, N), accumulator)
            T.clear(total)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * kept], left)
                T.copy(E[0, k * words], places)
                T.copy(B[0, k * K // 2] if transpose_b else B[k * K // 2, 0], right)
                T.gemm_sp(left, places, right, total, transpose_B=transpose_b)
            T.copy(total, C)

    return main


@pytest.mark.parametrize("uses_wgmma", [True, False])
@pytest.mark.parametrize(
    ("dtype", "word", "transpose_b", "threads", "a_scope"),
    [
        (torch.float16, torch.uint8, False, 128, "shared"),
        (torch.float16, torch.int16, True, 256, "local.fragment"),
        (torch.bfloat16, torch.int32, True, 256, "shared"),
        (torch.float32, torch.int16, True, 128, "shared"),
        (torch.int8, torch.int32, True, 128, "shared"),
        (torch.float8_e4m3fn, torch.uint8, True, 256, "shared"),
    ],
)
def test_it_is_the_dense_product(dtype, word, transpose_b, threads, a_scope, uses_wgmma):
    torch.manual_seed(0)
    dense, b = randint_semi_sparse(M, K, -3, 4, dtype, "cpu"), random(K, N, dtype=dtype)
    values, metadata = compress(dense)
    operands = values, metadata.view(word), b.T.contiguous() if transpose_b else b
    main = product(*operands, transpose_b, threads, a_scope)
    options = {"pass_configs": {"tl.disable_wgmma": not uses_wgmma}}
    source = tileweave.lower(main, "cuda -arch=sm_90", **options).kernel_source
    assert ("wgmma.mma_async.sp" if uses_wgmma else '"mma.sp') in source
    assert_equal(run(main, *operands, floats(M, N), **options), dense.float() @ b.float())


def test_metadata_is_row_major_and_a_dense_matrix_cannot_be_compressed():
    dense = torch.tensor([[1, 0, 2, 0, 0, 0, 3, 4], [0, 5, 0, 6, 7, 8, 0, 0]]).half()
    values, metadata = compress(dense)
    assert (values.tolist(), metadata.tolist()) == ([[1, 2, 3, 4], [5, 6, 7, 8]], [[0b1110_1000], [0b0100_1101]])
    with pytest.raises(ValueError, match="more than 2 of some 4"):
        compress(dense + 1)


def test_an_asynchronous_one_is_complete_after_its_wait(target):
    if target == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs wgmma")
    dense, b = randint_semi_sparse(64, 64, 1, 5, torch.float16, "cpu"), random(64, 64, dtype=torch.float16)
    values, metadata = compress(dense)

    @T.prim_func
    def main(
        A: T.Tensor((64, 32), "float16"),
        E: T.Tensor((64, 8), "uint8"),
        B: T.Tensor((64, 64), "float16"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            tiles = [T.alloc_shared(tensor.shape, tensor.dtype) for tensor in (A, E, B)]
            total = T.alloc_fragment((64, 64), "float32")
            for tensor, tile in zip((A, E, B), tiles, strict=True):
                T.copy(tensor, tile)
            for step in T.serial(3):
                T.wgmma_gemm_sp(*tiles, total, clear_accum=step == 0)
            T.wait_wgmma(0)
            T.copy(total, C)

    assert_equal(run(main, values, metadata, b, floats(64, 64)), 3 * dense.float() @ b.float())
