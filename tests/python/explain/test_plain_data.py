"""The report as data, and the work that it counts."""

import json

import pytest

import tileweave
import tileweave.language as T
from explain.test_remarks import SMALL, matmul
from reports import explain


@pytest.mark.parametrize(
    ("arch", "instructions"), [("sm_90", ["stmatrix", "tma", "wgmma"]), ("sm_80", ["cp.async", "ldmatrix", "mma.sync"])]
)
def test_a_test_can_assert_on_instructions_and_spills(arch, instructions):
    facts = explain(matmul(tile=SMALL), target=f"sim -arch={arch}").to_dict()
    assert json.loads(json.dumps(facts)) == facts
    (kernel,) = facts["kernels"]
    assert (facts["version"], kernel["instructions"], kernel["spill_bytes"]) == (1, instructions, 0)
    assert [name for each in kernel["pipelines"] for name in each["buffers"]] == ["A_tile", "B_tile"]
    assert all(remark["file"].endswith("test_remarks.py") and remark["line"] for remark in kernel["remarks"])
    assert facts["work"]["tensor_flops"] == 2 * (1 << 15) * 256 * 512


def test_the_bound_needs_no_gpu_and_takes_values_for_dynamic_sizes():
    n = T.dynamic("n")

    @T.prim_func
    def double(X: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 512), threads=128) as bx:
            for i in T.Parallel(512):
                X[bx * 512 + i] *= 2

    kernel = tileweave.compile(double, target="sim")
    assert "An estimate, since" in str(kernel.explain())
    text = str(kernel.explain(n=1 << 28))
    assert "Bound by memory: at least 641 us on the H100 SXM." in text
    assert "An estimate" not in text
    with pytest.raises(tileweave.CompileError, match="no size or integer parameter `m`"):
        kernel.explain(m=1)
