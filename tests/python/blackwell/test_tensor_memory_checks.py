"""What the simulator says of a kernel that misuses tensor memory. Each case changes one line of a correct kernel."""

import warnings

import numpy as np
import pytest

import raw_cuda
import tileweave

# The first four warps store ones and multiply ones onto them. The other four read the sums.
SOURCE = """
KERNEL(float* out) {
  __shared__ __align__(1024) u16 ones[128 * 16];
  __shared__ u64 done;
  __shared__ u32 slot;
  const u32 thread = threadIdx.x, warp = thread / 32;
  for (int i = thread; i < 128 * 16; i += 256) ones[i] = 0x3c00;
  proxy_fence();
  if (thread == 0) bar_init(&done, 1);
  if (warp == 0) PTX("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;", "r"(shared_address(&slot)));
  __syncthreads();
  const u32 base = slot, own = base + (warp % 4 << 21);
  if (warp < 4) {
    PTX("tcgen05.st.sync.aligned.32x32b.x8.b32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};", "r"(own), "f"(1.0f));
    PTX("tcgen05.wait::st.sync.aligned;");
    PTX("tcgen05.fence::before_thread_sync;");
  }
  __syncthreads();  // stored
  if (thread == 0) {
    const u64 operand = 1ull << 46 | 16ull << 32 | 8 << 16 | shared_address(ones) >> 4;
    PTX("tcgen05.fence::after_thread_sync;");
    PTX("tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %1, %2, 1;", "r"(base), "l"(operand), "r"(0x08020010));
    PTX("tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%0];", "l"(&done));
  }
  if (warp >= 4) {
    bar_wait(&done, 0);
    PTX("tcgen05.fence::after_thread_sync;");
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];" : "=f"(out[thread - 128]) : "r"(own + 7));
    PTX("tcgen05.wait::ld.sync.aligned;");
  }
  __syncthreads();  // loaded
  if (warp == 0) PTX("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;", "r"(base));
}
"""
ALLOCATE = 'PTX("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 512;", "r"(shared_address(&slot)));'


def run(old="", new=""):
    assert old in SOURCE
    out = np.zeros(128, np.float32)
    raw_cuda.load(*raw_cuda.compile_cuda(SOURCE.replace(old, new, 1), arch="sm_100a"))(out=out, block=256)
    return out


@pytest.mark.parametrize("seed", range(4))
def test_the_correct_kernel_draws_no_warning(seed):
    with warnings.catch_warnings(), tileweave.simulation(seed=seed):
        warnings.simplefilter("error")
        assert (run() == 17).all()


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        (
            "tcgen05.wait::st.sync.aligned;",
            "",
            "(?s)tcgen05.st by .*kernel.cu:14.*kernel.cu:22.*needs a tcgen05.wait::st",
        ),
        ("__syncthreads();  // stored", "", "race on tensor memory"),
        ("bar_wait(&done, 0);", "", "race on tensor memory"),
        ("tcgen05.commit.cta_group::1.mbarrier::arrive::one", "mbarrier.arrive.b64 _, [%0]; //", "run tcgen05.commit"),
        ("proxy_fence();", "", "(?s)read of a tcgen05.mma.*proxy fence"),
        ("if (warp >= 4) {", "if (warp >= 4) { ones[0] = 0;", "race on `ones`"),
        ("if (warp < 4) {", "if (warp < 3) {", "uninitialised tensor memory reaches a result: lane 127"),
        ("warp % 4 << 21", "warp % 2 << 21", "reaches lanes (64 to 95|96 to 127) of tensor memory"),
        ("own + 7", "own ^ 32", "is not allocated"),
        ("0x08020010", "0x06020010", "invalid instruction descriptor: M is 96"),
        ("0x08020010", "0x08020020", "D has the type code 2"),
        ("1ull << 46 | ", "", "bits 46 to 48 must hold 1"),
        ('if (warp == 0) PTX("tcgen05.dealloc', "//", "still has 32 columns of tensor memory"),
        ("%0, 32;", "%0, 64;", "no allocation of 64 columns"),
        ("[%0], 32;", "[%0], 48;", "must be a power of two"),
        ("const u32 base", f"if (warp == 0) {ALLOCATE} const u32 base", "larger than an earlier one, of 32"),
        ("proxy_fence();", f"if (warp == 0) {{ {ALLOCATE} }}", "(?s)deadlock.*more columns than the block has left"),
    ],
)
def test_errors(old, new, report):
    with pytest.raises(tileweave.SimulationError, match=report):
        run(old, new)


@pytest.mark.parametrize(
    ("old", "report"),
    [
        ("tcgen05.fence::before_thread_sync;", "before_thread_sync is missing"),
        ("tcgen05.fence::after_thread_sync;", "after_thread_sync is missing"),
        ("tcgen05.wait::ld.sync.aligned;", "(?s)tcgen05.dealloc.*needs a tcgen05.wait::ld"),
    ],
)
def test_what_other_compilers_leave_out_is_a_warning(old, report):
    with pytest.warns(RuntimeWarning, match=report):
        assert (run(old) == 17).all()
