"""TileLang's emitter for gemms into tensor memory."""

import pytest

import tileweave.language as T
from kernel_runner import assert_equal, floats, random, run
from tileweave.compat._tensor_cores._tcgen05_emitter import TCGEN05TensorCoreIntrinEmitter

K = 64


def emitter_for(m, n, dtype="float16"):
    emitter = TCGEN05TensorCoreIntrinEmitter(dtype, dtype, "float32", False, True, 1, 1, m, n, K)
    emitter.get_tcgen5_mma_meta(m, n, K, disable_2cta=True)
    return emitter


@pytest.mark.sim
@pytest.mark.parametrize("by_atoms", [False, True])
@pytest.mark.parametrize(("m", "n"), [(256, 32), (128, 320), (64, 64), (32, 64)])
def test_the_tcgen05_emitter(m, n, by_atoms):
    emitter = emitter_for(m, n)

    @T.prim_func
    def main(A: T.Tensor((m, K), "float16"), B: T.Tensor((n, K), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((m, K), "float16"), T.alloc_shared((n, K), "float16")
            total, done = T.alloc_tmem((m, n), "float32"), T.alloc_barrier(1)
            T.annotate_layout({total: emitter.make_mma_store_layout(total)})
            T.copy(A, a)
            T.copy(B, b)
            if T.get_warp_idx() == 0:
                if by_atoms:
                    descriptors = T.alloc_tcgen05_smem_desc(), T.alloc_tcgen05_smem_desc()
                    operands = emitter.compute_tcgen05_a_desc_params(a), emitter.compute_tcgen05_b_desc_params(b)
                    result = emitter.compute_tcgen05_c_tmem_params(total[:, :])
                    form = emitter.compute_tcgen05_instr_desc()
                    for i in T.unroll(emitter.tcgen05_num_inst_m):
                        for j in T.unroll(emitter.tcgen05_num_inst_n):
                            for k in T.unroll(emitter.tcgen05_num_k_atoms):
                                emitter.tcgen05_ss_atom(*descriptors, i, j, k, *operands, result, form, True)
                    emitter.tcgen05_atom_arrive(done)
                else:
                    emitter.tcgen05mma(a[:, :], b[:, :], total[:, :], done, clear_accum=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(total, C)

    a, b = random(m, K), random(n, K, seed=1)
    assert_equal(run(main, a.half(), b.half(), floats(m, n), target="sim -arch=sm_100"), a @ b.T)


def test_floats_of_less_than_a_byte_step_as_bytes_do():
    types = ("bfloat16", "float8_e4m3fn", "float6_e2m3fn", "float4_e2m1_unpacked")
    assert [emitter_for(128, 64, dtype).tcgen05_meta.atom_k for dtype in types] == [16, 32, 32, 32]


def test_what_the_emitter_cannot_do_is_refused():
    with pytest.raises(ValueError, match="no tcgen05 instruction for float16 divides a product of 32 x 16 x 64"):
        emitter_for(32, 16)
    with pytest.raises(NotImplementedError, match="use_2cta"):
        emitter_for(128, 64).get_tcgen5_mma_meta(128, 64, K, disable_2cta=False)
