"""The parser, the verifier and the driver, on text that no front end would write."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tileweave.language as T
from tileweave import CompileError, _core
from tileweave._build._options import resolve_options
from tileweave._errors import InternalError

ROOT = Path(__file__).parents[3]

PREAMBLE = """\
A: global int32[64] strides [1]
s: shared float32[8, 8]
cell: local int32[]
def f(A, n, load, x: float32):
  kernel(grid=[1, 1, 1], threads=[128, 1, 1], block=[bx, by, bz], thread=[tx, ty, tz]):
"""


def kernel_of(*lines):
    return PREAMBLE + "".join(f"    {line}\n" for line in lines)


def run(text, *passes):
    return _core.run_passes_on_text(text, "case.tw", list(passes))


@pytest.mark.parametrize(
    "line",
    [
        "let a = n - (n - 1) * -2",
        "let a = -(1) - -1",
        "let a: int64 = int64((1)) + int64(1)",
        "let a: uint64 = uint64(18446744073709551615)",
        "let a: bool = not n < 1 and (load <= 2 or not (not True))",
        "let a = n << 1 >> 2 & ~n | n ^ cell // 3 % 4",
        "let a: float32 = float32(-inf) / -0.0 + 0.5 * float32(nan)",
        "let a: float8_e5m2 = float8_e5m2(inf)",
        "let a: float16 = float16.rz(exp2(x))",
        "let a = lane<1>(load<int32x2>(A[2])) + reinterpret<int32>(x)",
        "let a: int32x2 = pack<int32x2>(n, if_then_else(n != 0, min(n, 1), truncmod(n, 2)))",
        "let a: handle = address_of(s[0, 1])",
        'let "if" = n',
        'let "a b\\"" = n',
        "let n#2 = n",
        "cell[] = cell + 1",
        "copy(src=s[0 +: 4, 0 +: 4] along [1, 0], dst=s[4 +: 4, 4 +: 4], allow_tma=False)",
        "fill(dst=s[n, 0 +: 8] along [0, 1], value=x)",
        'print(texts=["two\\nlines", ""], values=[n])',
        "atomic(kind=Load, buffer=A, indices=[0], order=Acquire, scope=Block, result=a)",
    ],
)
def test_a_line_prints_as_it_was_read(line):
    assert f"\n    {line}\n" in run(kernel_of(line))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["frob()"], "`frob` is not a statement"),
        (["let a = b"], "`b` is neither bound nor declared"),
        (["B[0] = 1"], "no buffer `B` is declared"),
        (["let a = 1 +"], "expected an expression, but found the end of the line"),
        (["let a = min(1)"], "1 arguments are given where 2 are needed"),
        (["let a = int32(0.5)"], "0.5 is not a value of int32"),
        (["let x = 1"], "`x` already means something else"),
        (["copy(src=s)"], "`dst=`"),
        (["jump(kind=Leap)"], "expected `Break` or `Continue` or `Return`, but found `Leap)`"),
        (['assert(condition=True, message="oops)'], "this string has no end"),
        (["let a = 1 2"], "expected the end of the line, but found `2`"),
        (["let a = 1", " let b = 1"], "this line is out of place"),
        (["if n < 1:", "  let a = 1", "A[0] = a"], "`a` has no value here"),
        (["if n < 1:", "  let a = 1", "let a = 2"], "`a` is bound twice"),
        (["thread_scope(threads=0..31):", "  A[0] = x"], "cannot store float32 in `A`"),
        (["require_uniform(threads=0..31, value=n + x)"], "the operands of `n + x` are int32 and float32"),
        (["distributed_loop(layout=(shape=[2], threads=0..1, thread_digits=[2 along 0 step 1])):"], "each axis"),
        (["distributed_loop(layout=(shape=[4], threads=0..1, thread_digits=[2 along 0 step 1])):"], "an owner"),
    ],
)
def test_bad_text_is_refused_at_its_line(lines, message):
    with pytest.raises(CompileError, match=re.escape(message)) as caught:
        run(kernel_of(*lines))
    assert f"case.tw:{PREAMBLE.count(chr(10)) + len(lines)}:" in str(caught.value)


def test_invalid_output_is_blamed_on_its_pass():
    """The pass trusts that the thread index is bound."""
    barrier = "mbarrier_init(barriers=bar, arrivals=[1])"
    text = f"unbound: int32\nbar: shared uint64[1]\n{kernel_of(barrier)}@thread unbound\n"
    with pytest.raises(InternalError, match="after the pass frame-barriers: .*`unbound` has no value here"):
        run(text, "elect-updaters", "frame-barriers", "fold-clears")


def test_the_tests_verify_after_each_pass():
    @T.prim_func
    def main(x: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            x[0] = 1

    assert resolve_options(main, None, "sim", None, None).to_core().verify_passes


def test_the_parser_knows_every_statement():
    """Thread IR is not parsed, nor are the statements that never leave one file of the front end."""
    headers = [path for path in (ROOT / "src").rglob("*.h") if path.name not in ("thread_ir.h", "stmt.h")]
    names = {name for path in headers for name in re.findall(r'kName = "(\w+)"', path.read_text())}
    assert "gemm" in names
    for name in names - {"let", "store", "if"}:
        with pytest.raises(CompileError, match="expected"):
            run(kernel_of(f"{name}(?)"))


def test_the_driver_runs_the_passes_that_it_is_given():
    def opt(*passes):
        command = [sys.executable, ROOT / "tools/opt.py", "-", *passes]
        return subprocess.run(command, input=kernel_of("A[0] = A[0] + 1"), capture_output=True, text=True)

    assert "distributed_loop(vars=[once]" in opt("elect-updaters", "distribute-loops").stdout
    refused = opt("elect")
    assert refused.returncode == 1 and "there is no pass `elect`" in refused.stderr


def test_the_text_that_tuning_results_hash_stays_as_released():
    text = kernel_of(
        "for(var=k, extent=-(1), kind=Pipelined, stages=2):",
        "  copy(src=s[0, 0 +: 8], dst=A[k +: 8])",
        "  atomic(kind=Max, buffer=A, indices=[0], value=1)",
        '  print(texts=["k is ", "1"], values=[k])',
    )
    assert _core.stable_text(_core.parse_function(text, "case.tw")).splitlines()[-4:] == [
        "    for(var=k: int32, extent=-1, kind=3, stages=2, unroll_factor=0):",
        "      copy(src=s[0, 0 +: 8] along (1), dst=A[k +: 8] along (0), allow_tma=1, vector_width=0)",
        "      atomic(kind=1, buffer=A, indices=[0], value=1, order=0, scope=gpu)",
        '      print(text="k is ", text=1, values=[k])',
    ]


def test_that_text_spells_the_completion_of_a_gemm_as_released():
    text = kernel_of("gemm(a=h, b=h, c=c)", "gemm(a=h, b=h, c=c, completion=AtWaitOnWgmma)")
    function = _core.parse_function(f"h: shared float16[64, 64]\nc: fragment float32[64, 64]\n{text}", "case.tw")
    gemm = "    gemm(a=h, b=h, c=c, transpose_a=0, transpose_b=0, clear=False, policy=0)"
    assert _core.stable_text(function).splitlines()[-3:] == [gemm, gemm, "    detach_gemm(needs_wgmma=1)"]
