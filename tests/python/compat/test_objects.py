"""What libraries read off TileLang's objects. Importing `tilelang` adds it, so each test is a process."""

import textwrap

import pytest

from host_kernels import run_python

PRELUDE = """
import pytest, torch, tilelang, tilelang.language as T
from tilelang import tvm

def make(n: int, step=1):
    @T.prim_func
    def count(unused: T.Tensor((n,), "int32"), start: T.int32, out: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=n):
            if step == 0:
                T.call_extern("handle", "marker", 7)
            out[T.get_thread_binding()] = start + step * T.get_thread_binding()
    return count
"""


@pytest.fixture
def holds(tmp_path):
    def holds(program):
        (tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(program))
        run_python("-m", "tileweave", "run", tmp_path / "program.py")

    return holds


def test_jit_functions_and_kernels_describe_themselves(holds):
    holds("""
    from tilelang.jit import JITImpl, JITKernel

    function = tilelang.jit(out_idx=[-1], compile_once=True)(make)
    assert isinstance(function, JITImpl) and list(function.signature.parameters) == ["n", "step"]
    assert function.out_idx == [-1] and function.func_source.startswith("def make")
    kernel = function(4)
    assert isinstance(kernel, JITKernel) and function.mode == "lazy"
    sources = kernel.kernel_source, kernel.artifact.kernel_source, kernel.adapter.get_device_source()
    assert set(sources) == {kernel.get_kernel_source()}
    assert kernel.adapter(None, 3).tolist() == [3, 4, 5, 6]

    tuned = tilelang.autotune(configs=[{"step": 2}], do_not_specialize=("step",), rep=1)(function)
    with tilelang.autotuner.set_autotune_inputs(kernel(None, 0), 3):
        assert tuned(4, 5).config == {"step": 2} and tuned.jit_impl is function
    """)


def test_a_traced_function_shows_its_parameters_and_loses_the_unused(holds):
    holds("""
    from tilelang.transform import simplify_prim_func

    count = make(4)
    assert all(isinstance(each, T.Var) for each in count.params) and not isinstance(count.params[1] + 1, T.Var)
    assert [count.buffer_map[each].name for each in count.params if each in count.buffer_map] == ["unused", "out"]
    renamed = count.with_attr("global_symbol", "other").with_attr("tilelang_out_idx", [-1])
    assert (count.attrs["global_symbol"], renamed.attrs["global_symbol"]) == ("count", "other")
    assert tilelang.compile(simplify_prim_func(lambda: renamed)())(3).tolist() == [3, 4, 5, 6]
    """)


def test_marker_calls_can_be_deleted_and_nothing_else_can_change(holds):
    holds("""
    from tvm.tir import Call, Evaluate
    from tvm.tir.stmt_functor import ir_transform, post_order_visit

    def callees(body):
        found = []
        post_order_visit(body, lambda node: isinstance(node, Call) and found.append(node.args[0].value))
        return found

    marked = make(4, step=0)
    stripped = marked.with_body(ir_transform(marked.body, None, lambda node: Evaluate(0), ["tir.Evaluate"]))
    assert (callees(marked.body), callees(stripped.body)) == (["marker"], [])
    assert tilelang.compile(stripped, out_idx=-1)(None, 3).tolist() == [3] * 4
    with pytest.raises(NotImplementedError, match="cannot transform each For"):
        ir_transform(marked.body, None, lambda node: None, ["tir.For"])
    with pytest.raises(NotImplementedError, match="cannot replace Call by int"):
        ir_transform(marked.body, None, lambda node: 1, ["tir.Call"])
    """)


def test_a_post_processor_may_be_a_global_function_of_tvm(holds):
    holds("""
    tvm.register_global_func("tilelang_callback_cuda_postproc", lambda code, target: code + "// first")
    assert tilelang.compile(make(4)).get_kernel_source().endswith("// first")
    tilelang.register_cuda_postproc(lambda code, target: code + "// second")
    source = tilelang.compile(make(4)).get_kernel_source()
    assert source.endswith("// second") and "// first" not in source
    """)


def test_fragments_are_repeated_and_asked_for_their_places(holds):
    holds("""
    from tilelang.layout import make_gemm_fragment_8x8

    warps = make_gemm_fragment_8x8().repeat([2, 1], repeat_on_thread=True).repeat([1, 2])
    assert (warps.get_input_shape(), warps.get_thread_size()) == ([16, 16], 64)
    assert (warps.map_forward_thread([9, 11]), warps.map_forward_index([9, 11])) == ([37], [3])
    """)


def test_a_script_is_compiled_without_being_run(tmp_path):
    script, output = tmp_path / "script.py", tmp_path / "kernel.cu"
    script.write_text(PRELUDE + "count = make(4)\nif __name__ == '__main__':\n    raise SystemExit(3)\n")
    run_python("-m", "tileweave", "run", "-m", "tilelang.tools.compile_only", script, "--output_file", output)
    assert "__global__" in output.read_text()


def test_a_reshaped_fragment_keeps_its_places(holds):
    holds("""
    flat = T.Fragment((8,), lambda i, copy: (i % 4 * 2 + copy, i // 4), replicate=2)
    square = flat.reshape((4, 1, 2))
    assert square.get_input_shape() == [4, 1, 2] and square.replicate_size == 2
    assert square.map_forward_thread([3, 0, 1]) == [6] and square.map_forward_index([3, 0, 1]) == [1]
    with pytest.raises(ValueError, match="cannot take the shape"):
        flat.reshape((3, 3))
    """)


def test_the_target_of_a_kernel_names_its_kind(holds):
    holds("""
    @T.prim_func
    def main(x: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            T.clear(x)

    assert tilelang.compile(main, target="cuda -arch=sm_90a").target.kind.name == "cuda"
    """)


def test_questions_about_the_device_and_about_buffers(holds):
    holds("""
    import os
    from tilelang.utils.device import get_max_dynamic_shared_memory
    from tilelang.utils.language import is_tensor_memory

    os.environ["TILEWEAVE_DEFAULT_TARGET"] = "sim -arch=sm_120"
    assert get_max_dynamic_shared_memory() == 99 << 10

    @T.prim_func
    def main():
        with T.Kernel(1):
            buffers = T.alloc_tmem((128, 32), "float32"), T.alloc_fragment((128, 32), "float32")
            assert [is_tensor_memory(each) for each in buffers] == [True, False]
    """)


def test_requirements_can_be_called_and_give_marks(holds):
    holds("""
    from tilelang.testing import requires_cuda, requires_rocm

    skips = lambda mark: mark.args[0]
    assert not skips(*requires_cuda.marks(support_required="compile-only")) and skips(*requires_rocm.marks())
    assert skips(*requires_cuda.marks()) != torch.cuda.is_available()
    assert skips(*requires_rocm(support_required="compile-only")(make).pytestmark)
    """)


def test_a_module_holds_functions_and_can_be_lowered(holds):
    holds("""
    function = make(4)
    module = tvm.IRModule.from_expr(function)
    assert module["count"] is function and [name.name_hint for name in module.functions] == ["count"]
    assert tilelang.lower(module).kernel_source == tilelang.lower(function).kernel_source
    module["other"] = make(8)
    with pytest.raises(ValueError, match="must have one function"):
        tilelang.lower(module)
    with pytest.raises(ValueError, match="no function 'main'"):
        module["main"]
    """)


def test_the_analyzer_proves_nothing_false_and_names_what_it_lacks(holds):
    holds("""
    analyzer, n = tvm.arith.Analyzer(), T.dynamic("n")
    assert analyzer.simplify(T.int32(6) * 7).value == 42 and analyzer.can_prove(T.int32(1) < 2)
    assert analyzer.can_prove_equal(n // 4, n // 4)
    assert not analyzer.can_prove(n < 2) and not analyzer.can_prove_equal(n, n + 1)
    with pytest.raises(AttributeError, match="no `bind`"):
        analyzer.bind(n, 4)
    """)


def test_types_describe_themselves(holds):
    holds("""
    from tilelang.language import dtypes

    assert {"half", "int8x4", "float4_e2m1fnx2"} <= set(dtypes._all_dtypes)
    assert all(isinstance(getattr(T, name), tvm.DataType) for name in dtypes._all_dtypes)
    assert [dtypes.resolve_torch_storage_dtype(each) for each in (T.int4, "tfloat32")] == [T.int8, T.float32]
    assert T.float4_e2m1fnx2.is_float4_e2m1fn() and not T.float4_e2m1_unpacked.is_float4_e2m1fn()
    assert T.float4_e2m1_unpacked.is_float4_e2m1_unpacked() and not T.int4.is_float4()
    assert dtypes.is_f8f6f4_family("float6_e2m3fn") and not dtypes.is_f8f6f4_family("float64")
    """)


def test_the_dialects_of_other_back_ends_compile_here(holds):
    holds("""
    import tilelang.cpu.language as cpu, tilelang.rocm.language as rocm

    for dialect, threads in ((cpu, 1), (rocm, 128)):
        @dialect.prim_func
        def main(out: dialect.Tensor((2,), "int32")):
            with dialect.Kernel(2) as block:
                dialect.atomic_add(out[block], 1)

        out = torch.zeros(2, dtype=torch.int32, device=tilelang.utils.device.get_current_device())
        tilelang.compile(main)(out)
        assert out.tolist() == [threads] * 2
    with pytest.raises(ImportError, match="is for CPUs"):
        import tilelang.cpu.pipeline
    """)


def test_the_front_end_and_the_compiler_answer_questions(holds):
    holds("""
    from tilelang.engine.host_mapped import get_host_mapped_params
    from tilelang.jit.adapter.nvrtc import check_nvrtc_available, is_nvrtc_available
    from tilelang.jit.exceptions import JITNoBuilderError
    from tilelang.language.tir.ir import _VALID_CAST_ROUNDING_MODES
    from tvm.script.ir_builder.base import IRBuilderFrame

    @T.prim_func
    def main(x: T.Tensor((4,), "int32"), y: T.Tensor((4,), "int32")):
        T.annotate_host_mapped_buffers(y)

    assert get_host_mapped_params(main) == (1,)
    with pytest.raises(JITNoBuilderError):
        T.annotate_host_mapped_buffers()
    check_nvrtc_available()
    assert is_nvrtc_available and "rz" in _VALID_CAST_ROUNDING_MODES
    assert isinstance(T.serial(4), IRBuilderFrame) and not isinstance(range(4), IRBuilderFrame)
    """)
