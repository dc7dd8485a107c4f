"""Each piece of advice, followed as it is written, brings the fast path."""

import pytest

import tileweave.language as T
from explain.test_remarks import SMALL, matmul
from reports import explain, said

pytestmark = pytest.mark.usefixtures("tiles_as_written")


def gemm(b_shape=(64, 64), dtype="float16", b_scope="shared", whole_accumulator=True, k_last=False):
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), dtype)
            b = T.alloc_shared(b_shape, dtype) if b_scope == "shared" else T.alloc_fragment(b_shape, dtype)
            c = T.alloc_fragment((64, 64 if whole_accumulator else 128), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.clear(c)
            T.gemm(a, b[:64, :64], c[:, :64], transpose_B=k_last)
            T.copy(c[:, :64], C)

    return kernel


def pipeline(fill="whole", stride=1):
    @T.prim_func
    def kernel(
        A: T.StridedTensor((512, 64), (64 * stride, stride), "float16"),
        Table: T.Tensor((32,), "int32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(8, num_stages=2):
                if fill.endswith("pages"):
                    for page in T.serial(3 if fill == "some pages" else 4):
                        T.copy(
                            A[Table[k * 4 + page] * 16 : Table[k * 4 + page] * 16 + 16, :],
                            a[page * 16 : page * 16 + 16, :],
                        )
                else:
                    T.copy(A[k * 64, 0], a)
                T.gemm(a, a, c)
            T.copy(c, C)

    return kernel


def reuse(apart):
    @T.prim_func
    def kernel(A: T.Tensor((512, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            edited = T.alloc_shared((64, 64), "float16") if apart else a
            T.clear(c)
            for k in T.Pipelined(8, num_stages=2):
                T.copy(A[k * 64, 0], a)
                T.gemm(a, a, c)
                for i, j in T.Parallel(64, 64):
                    edited[i, j] = a[i, j] * 2
                T.gemm(edited, edited, c)
            T.copy(c, C)

    return kernel


def row_sums(staged):
    @T.prim_func
    def kernel(A: T.Tensor((4096, 128), "float32"), S: T.Tensor((64, 128), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 128), "float32")
            for k in T.Pipelined(64, num_stages=2):
                if staged:
                    T.copy(A[k * 64, 0], tile)
                for i, j in T.Parallel(64, 128):
                    S[i, j] += tile[i, j] if staged else A[k * 64 + i, j]

    return kernel


def epilogue(assumed=True, one_loop=False):
    @T.prim_func
    def kernel(
        A: T.Tensor((64, 64), "float16"),
        C: T.Tensor((256, 64), "float16"),
        D: T.Tensor((64, 64), "float16"),
        row: T.int32,
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            if assumed:
                T.assume(row >= 0)
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                C[row + i, j] = c[i, j]
                if one_loop:
                    D[i, j] = c[i, j]
            if not one_loop:
                for i, j in T.Parallel(64, 64):
                    D[i, j] = c[i, j]

    return kernel


def staged_store(assumed):
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float16"), C: T.Tensor((256, 64), "float16"), row: T.int32):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), "float16")
            if assumed:
                T.assume(row >= 0)
            for i, j in T.Parallel(64, 64):
                a[63 - i, j] = A[i, j] * 2
            T.copy(a, C[row, 0])

    return kernel


def column(pitch):
    @T.prim_func
    def kernel(A: T.Tensor((33, 32), "float32"), B: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            tile, tx = T.alloc_shared((33, pitch), "float32"), T.get_thread_binding()
            for row in T.serial(33):
                tile[row, tx] = A[row, tx]
            T.sync_threads()
            B[tx] = tile[tx, 3]

    return kernel


def held(rows):
    @T.prim_func
    def kernel(A: T.Tensor((rows, 128), "float32"), B: T.Tensor((rows, 128), "float32")):
        with T.Kernel(1, threads=1024):
            tile = T.alloc_fragment((rows, 128), "float32")
            T.copy(A, tile)
            T.sync_threads()
            T.copy(tile, A)
            T.copy(tile, B)

    return kernel


def window(loop):
    @T.prim_func
    def kernel(A: T.Tensor((32, 96), "float32")):
        with T.Kernel(1, threads=32):
            row, tx = T.alloc_local((96,), "float32"), T.get_thread_binding()
            for i in T.unroll(96):
                row[i] = A[tx, i]
            for i in loop(96):
                A[tx, i] = T.tanh(T.log(row[95 - i]))

    return kernel


def after_wait(synchronized):
    @T.prim_func
    def kernel(
        A: T.Tensor((64, 128), "float16"),
        n: T.Tensor((1,), "int32"),
        flag: T.Tensor((1,), "int32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            tx, steps = T.get_thread_binding(), T.alloc_var("int32")
            T.clear(c)
            if tx == 0:
                T.wait_ge(flag[0], 1)
            if synchronized:
                T.sync_threads()
            steps = n[0]
            if tx == 32:
                T.st(flag[0], 1, scope="sys", sem="release", dst_pe=1 - T.get_rank())
            for k in T.Pipelined(steps, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C)

    return kernel


def crowded(blocks):
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float16"), C: T.Tensor((512, 64), "float32")):
        with T.Kernel(1, threads=512):
            T.annotate_min_blocks_per_sm(blocks)
            a = T.alloc_shared((256, 64), "float16")
            c = T.alloc_fragment((256, 64), "float32")
            T.copy(A[0, 0], a)
            T.gemm(a, a[:64, :], c, clear_accum=True)
            T.copy(c, C[0, 0])

    return kernel


def small(**options):
    return matmul(**{"tile": SMALL, **options})


# The advice; a kernel that gets it, with what makes it and the same once it is followed; what the report then says.
CASES = [
    ("make it 64", small, {"tile": (32, 64, 32)}, {}, "wgmma m64"),
    ("use a multiple of 128 threads", small, {"threads": 64}, {}, "wgmma m64"),
    ("use a multiple of 128]", small, {"threads": 64}, {}, "TMA load"),
    ("pad it from 513 to 520 elements", small, {"n": 513}, {"n": 520}, "TMA load"),
    ("use larger tiles or fewer threads", small, {"tile": (16, 16, 32), "threads": 256}, {"threads": 256}, "wgmma m64"),
    ("use smaller tiles", small, {"tile": (128, 128, 128), "stages": 5}, {"stages": 5}, "a ring of 5 slots"),
    ("use smaller fragments]", small, {"tile": (256, 256, 32), "threads": 512}, {}, "TMA load"),
    ("allocate it with T.alloc_shared", gemm, {"b_scope": "fragment"}, {}, "wgmma m64"),
    ("give it a multiple of 8 rows", gemm, {"b_shape": (64, 68)}, {}, "wgmma m64"),
    ("with transpose_B=True", gemm, {"dtype": "float32"}, {"dtype": "float32", "k_last": True}, "wgmma m64"),
    ("accumulate in a whole fragment", gemm, {"whole_accumulator": False}, {}, "wgmma m64"),
    ("use fewer threads, or fewer blocks", crowded, {"blocks": 4}, {"blocks": 1}, "wgmma m64"),
    ("give it the stride 1", pipeline, {"stride": 2}, {}, "TMA load"),
    ("give the copy a buffer of its own]", reuse, {"apart": False}, {"apart": True}, "TMA load"),
    ("fill the rest by copies right beside it", pipeline, {"fill": "some pages"}, {"fill": "all pages"}, "TMA load"),
    ("copy each tile into a shared buffer first", row_sums, {"staged": False}, {"staged": True}, "a ring of"),
    ("rule that out with T.assume", staged_store, {"assumed": False}, {"assumed": True}, "TMA store"),
    ("give the write a loop of its own", epilogue, {"one_loop": True}, {}, "TMA store"),
    ("pad the rows of `tile` by 4 bytes", column, {"pitch": 32}, {"pitch": 33}, "no bank conflicts"),
    ("use smaller fragments or more threads", held, {"rows": 1024}, {"rows": 256}, "global load"),
    ("unroll that loop with T.unroll", window, {"loop": T.serial}, {"loop": T.unroll}, "global load"),
    ("put T.sync_threads() after the wait", after_wait, {"synchronized": False}, {"synchronized": True}, "TMA load"),
]


@pytest.mark.parametrize(("advice", "make", "before", "after", "fast_path"), CASES, ids=[case[0] for case in CASES])
def test_following_the_advice_brings_the_fast_path(advice, make, before, after, fast_path):
    assert advice in said(explain(make(**before), target="sim"), "")
    report = explain(make(**after), target="sim")
    assert advice not in said(report, "")
    assert fast_path in said(report, "")
    assert [each for each in report.to_dict()["kernels"][0]["remarks"] if each["help"]] == []
