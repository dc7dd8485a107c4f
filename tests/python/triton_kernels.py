"""Kernels for Triton and Gluon to compile. Their PTX judges the simulator, since they share no code with it."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell as bw
from triton.experimental.gluon.language.nvidia.blackwell import clc, mbarrier, tma
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared


@triton.jit
def tile(base, ROWS: tl.constexpr, COLUMNS: tl.constexpr, row_stride, column_stride):
    return base + tl.arange(0, ROWS)[:, None] * row_stride + tl.arange(0, COLUMNS)[None, :] * column_stride


@triton.jit
def product(A, B, C, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, STEP: tl.constexpr, MAJOR: tl.constexpr):
    """`MAJOR` names the contiguous axes of A and B."""
    a = tile(A, M, STEP, K, 1) if MAJOR[0] == "k" else tile(A, M, STEP, 1, M)
    b = tile(B, STEP, N, 1, K) if MAJOR[1] == "k" else tile(B, STEP, N, N, 1)
    total = tl.zeros((M, N), C.dtype.element_ty)
    for _ in range(K // STEP):
        total = tl.dot(tl.load(a), tl.load(b), total, out_dtype=C.dtype.element_ty)
        a += STEP if MAJOR[0] == "k" else STEP * M
        b += STEP if MAJOR[1] == "k" else STEP * N
    tl.store(tile(C, M, N, N, 1), total)


@triton.jit
def chain(A, B, C, M: tl.constexpr):
    """The first product is an operand of the second, which takes it from tensor memory."""
    b = tl.load(tile(B, 64, 64, 64, 1))
    first = tl.dot(tl.load(tile(A, M, 64, 64, 1)), b)
    tl.store(tile(C, M, 64, 64, 1), tl.dot(first.to(tl.float16), b))


@triton.jit
def scaled(
    A, B, SA, SB, C, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TYPES: tl.constexpr, GROUP: tl.constexpr
):
    KA: tl.constexpr = K // 2 if TYPES[0] == "e2m1" else K
    KB: tl.constexpr = K // 2 if TYPES[1] == "e2m1" else K
    a, b = tl.load(tile(A, M, KA, KA, 1)), tl.load(tile(B, KB, N, 1, KB))
    sa, sb = tl.load(tile(SA, M, K // GROUP, K // GROUP, 1)), tl.load(tile(SB, N, K // GROUP, K // GROUP, 1))
    tl.store(tile(C, M, N, N, 1), tl.dot_scaled(a, sa, TYPES[0], b, sb, TYPES[1]))


@triton.jit
def specialized(A, B, C, steps):
    total = tl.zeros((128, 128), tl.float32)
    row = tl.program_id(0) * 128
    for k in tl.range(steps, warp_specialize=True, num_stages=2):
        total = tl.dot(A.load([row, k * 64]), B.load([0, k * 64]).T, total)
    C.store([row, 0], total)


@triton.jit
def move_rows(Source, Target, From, To):
    rows = Source.gather(tl.load(From + tl.arange(0, 32)), 32)
    Target.scatter(rows, tl.load(To + tl.arange(0, 32)), 0)


@gluon.jit
def places(base, ROWS: gl.constexpr, COLUMNS: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    return base + rows[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def reshape(X, Y, M: gl.constexpr, STORE: gl.constexpr, LOAD: gl.constexpr, STRIDE: gl.constexpr):
    cells = bw.allocate_tensor_memory(X.dtype.element_ty, (M, 64), bw.TensorMemoryLayout((M, 64), STRIDE))
    cells.store(gl.load(places(X, M, 64, cells.get_reg_layout(instr_variant=STORE))))
    layout: gl.constexpr = cells.get_reg_layout(instr_variant=LOAD)
    gl.store(places(Y, M, 64, layout), cells.load(layout))


@gluon.jit
def new_barrier(TWO: gl.constexpr = False):
    barrier = mbarrier.allocate_mbarrier(two_ctas=TWO)
    mbarrier.init(barrier, count=1)
    return barrier


@gluon.jit
def copy_in(X, Y, N: gl.constexpr, SWIZZLE: gl.constexpr):
    cells = bw.allocate_tensor_memory(gl.float32, (128, N), bw.TensorMemoryLayout((128, N), 1))
    layout: gl.constexpr = cells.get_reg_layout()
    staged = gl.allocate_shared_memory(gl.float32, (128, N), gl.NVMMASharedLayout(SWIZZLE, 32))
    done = new_barrier()
    staged.store(gl.load(places(X, 128, N, layout)))
    fence_async_shared()
    bw.tcgen05_copy(staged, cells)
    bw.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    gl.store(places(Y, 128, N, layout), cells.load(layout))


@gluon.jit
def pair(A, B, C, M: gl.constexpr, N: gl.constexpr):
    a = gl.allocate_shared_memory(A.dtype, A.block_shape, A.layout)
    b = gl.allocate_shared_memory(B.dtype, B.block_shape, B.layout)
    total = bw.allocate_tensor_memory(gl.float32, (M, N), bw.TensorMemoryLayout((M // 2, N), 1, ((1, 0),), True))
    loaded, done = new_barrier(True), new_barrier()
    for k in range(2):
        mbarrier.expect(loaded, A.nbytes_per_cta + B.nbytes_per_cta)
        tma.async_load(A, [0, k * 64], loaded, a)
        tma.async_load(B, [k * 64, 0], loaded, b)
        mbarrier.wait(loaded, k, deps=[a, b])
        bw.tcgen05_mma(a, b, total, use_acc=k > 0, mbarriers=[done])
        mbarrier.wait(done, k, deps=[a, b])
    layout: gl.constexpr = total.get_reg_layout()
    gl.store(places(C, M, N, layout), total.load(layout))


@gluon.jit
def steal(Owners):
    """Notes which block did the work of each."""
    answer = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    answered = new_barrier()
    own = gl.program_id(0) + gl.num_programs(0) * gl.program_id(1)
    work, phase, more = own, 0, True
    while more:
        gl.store(Owners + work, own)
        fence_async_shared()
        mbarrier.expect(answered, 16)
        clc.try_cancel(answer, answered)
        mbarrier.wait(answered, phase)
        result = clc.load_result(answer)
        more = result.is_canceled()
        work = result.program_id(0) + gl.num_programs(0) * result.program_id(1)
        phase ^= 1


@gluon.jit
def packed_arithmetic(X, Y):
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [32, 1], [4, 1], [1, 0])
    x = gl.load(places(X, 128, 8, layout))
    y = bw.fma2(bw.add2(x, x), bw.mul2(x, x), bw.sub2(x, x * 3))
    gl.store(places(Y, 128, 8, layout), y + gl.max(x, 1)[:, None] * gl.min(x, 1)[:, None])
