"""Tuning leaves the caller's data alone, and keeps only what its own reference accepts."""

import functools
import json

import pytest
import torch

import tileweave
import tileweave.language as T
from tileweave._build import _cache
from tileweave.autotuner import set_autotune_inputs

BLOCKS = [{"block": 32}, {"block": 64}]
SCALES = [{"scale": 1}, {"scale": 2}]

autotune = functools.partial(tileweave.autotune, warmup=1, rep=5)
pytestmark = pytest.mark.usefixtures("cache")


def scaling(n, dtype="float32", block=32, scale=1):
    """Leaves out the elements after the last whole block."""

    @T.prim_func
    def scaled(x: T.Tensor((n,), dtype), y: T.Tensor((n,), dtype)):
        with T.Kernel(n // block, threads=32) as bx:
            for i in T.Parallel(block):
                y[bx * block + i] = x[bx * block + i] * scale

    return scaled


def tuned(configs, out_idx=1, **options):
    return autotune(configs=configs, **options)(tileweave.jit(scaling, out_idx=out_idx))


def searches(capsys):
    return capsys.readouterr().err.count("tileweave: tuned")


@pytest.mark.parametrize("dtype", [T.ptr, T.int64])
@pytest.mark.parametrize("checks", [False, True])
def test_memory_behind_a_table_of_addresses_is_written_once(device, dtype, checks):
    y = torch.zeros(64, device=device)

    def reference(table):
        y.add_(1)

    @autotune(configs=BLOCKS, ref_prog=reference if checks else None)
    @tileweave.jit
    def bump(table, block: int = 32):
        table: T.Tensor[(1,), dtype]
        with T.Kernel(64 // block, threads=32) as bx:
            reached = T.make_tensor(table[0], (64,), "float32")
            for i in T.Parallel(block):
                reached[bx * block + i] += 1

    bump(torch.tensor([y.data_ptr()], device=device))
    assert y.eq(1).all()


@pytest.mark.parametrize("as_address", [False, True])
def test_memory_behind_a_pointer_is_written_once(device, as_address):
    @autotune(configs=BLOCKS)
    @tileweave.jit
    def bump(pointer: T.ptr, block: int = 32):
        with T.Kernel(64 // block, threads=32) as bx:
            reached = T.make_tensor(pointer, (64,), "float32")
            for i in T.Parallel(block):
                reached[bx * block + i] += 1

    y = torch.zeros(64, device=device)
    bump(y.data_ptr() if as_address else y)
    assert y.eq(1).all()


def test_a_reference_may_write_what_the_kernel_only_reads(device):
    x = torch.ones(64, device=device)
    with set_autotune_inputs(x):
        assert tuned(SCALES, ref_prog=lambda x: x.mul_(2))(64).config == {"scale": 2}
    assert x.eq(1).all()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("returns", [False, True])
def test_a_short_unwritten_tail_drops_a_candidate(dtype, returns, capsys):
    configs, reference = [{"block": 100}, {"block": 201}], lambda x, *y: x
    assert tuned(configs, 1 if returns else None, ref_prog=reference)(4020, dtype).config == {"block": 201}
    assert "failed: AssertionError" in capsys.readouterr().err


def test_a_result_that_happens_to_equal_what_was_there_counts_as_written(device):
    with set_autotune_inputs(torch.full((320,), -1, dtype=torch.int32, device=device)):
        assert tuned(BLOCKS, ref_prog=lambda x: torch.cat([x[1:], x[:1] + 1]))(320, "int32").config in BLOCKS


@pytest.mark.parametrize("wrong", [torch.nan, torch.inf])
def test_the_share_of_mismatches_excuses_only_finite_values(wrong):
    expected = torch.ones(1000)
    tileweave.testing.torch_assert_close(expected.index_fill(0, torch.tensor(3), 5), expected)
    with pytest.raises(AssertionError, match="1 of them are not finite"):
        tileweave.testing.torch_assert_close(expected.index_fill(0, torch.tensor(3), wrong), expected)


def test_a_reference_of_nothing_but_nan_is_no_check(device):
    with set_autotune_inputs(torch.full((64,), torch.nan, device=device)):
        with pytest.raises(RuntimeError, match="gives only NaN"):
            tuned(SCALES, ref_prog=lambda x: x)(64)


def test_a_manual_check_may_answer_false():
    function = tuned(SCALES, ref_prog=lambda x: 2 * x, manual_check_prog=lambda a, b: torch.equal(a[0], b[0]))
    assert function(64).config == {"scale": 2}


class Times(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


REFERENCES = {
    "closure": lambda factor: lambda x: x * factor,
    "default": lambda factor: lambda x, factor=factor: x * factor,
    "partial": lambda factor: functools.partial(torch.mul, other=factor),
    "module": Times,
    "method": lambda factor: Times(factor).forward,
    "tensor": lambda factor: functools.partial(lambda x, by: x * by.item(), by=torch.tensor(factor)),
    "tensor's method": lambda factor: torch.tensor(float(factor)).mul,
}


@pytest.mark.parametrize("kind", REFERENCES)
def test_a_stored_choice_serves_only_the_reference_that_it_was_made_for(kind, capsys):
    for factor in (1, 2, 2):
        assert tuned(SCALES, ref_prog=REFERENCES[kind](factor))(64).config == {"scale": factor}
    assert searches(capsys) == 2


def test_a_remembered_choice_goes_when_its_reference_changes():
    reference = Times(1)
    function = tuned(SCALES, ref_prog=reference)
    for reference.factor in (1, 2):
        assert function(64).config == {"scale": reference.factor}


def test_a_record_that_does_not_describe_its_reference_is_checked_before_use(cache, capsys):
    def choice(factor):
        return tuned(SCALES, ref_prog=lambda x: x * factor)(64).config["scale"]

    assert choice(1) == 1
    (key,) = (entry.name for entry in cache.iterdir() if _cache.read(entry.name).startswith(b'{"version"'))
    record = json.loads(_cache.read(key))
    _cache.write(key, json.dumps({name: record[name] for name in ("version", "trials", "reference", "code")}).encode())
    assert (choice(1), searches(capsys)) == (1, 1)
    assert (choice(2), searches(capsys)) == (2, 1)


def doubling():
    @autotune(configs=BLOCKS, ref_prog=lambda x: 2 * x)
    @tileweave.jit
    def twice(x, block: int = 32):
        rows, columns = T.dynamic("rows"), T.const("columns")
        x: T.Tensor[(rows, columns), T.float32]
        y = T.empty((rows, columns), "float32")
        with T.Kernel(T.ceildiv(rows, block), threads=32) as bx:
            for i, j in T.Parallel(block, columns):
                y[bx * block + i, j] = 2 * x[bx * block + i, j]
        return y

    return twice


def test_one_search_serves_every_size_of_a_dynamic_axis(device, capsys):
    twice = doubling()
    for shape, count in (((0, 4), 1), ((5, 4), 1), ((6, 4), 0), ((700, 4), 0), ((5, 8), 1)):
        assert twice(torch.ones(shape, device=device)).eq(2).all()
        assert searches(capsys) == count
    doubling()(torch.ones(9, 4, device=device))
    assert searches(capsys) == 0


@pytest.mark.parametrize("called_before", [False, True])
def test_a_tuned_function_takes_new_batch_sizes_under_torch_compile(device, capsys, called_before):
    twice = doubling()
    if called_before:
        twice(torch.ones(5, 4, device=device))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: twice(x), fullgraph=True, dynamic=True, backend="aot_eager")
    assert compiled(torch.ones(6, 4, device=device)).eq(2).all()
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(torch.ones(7, 4, device=device)).eq(2).all()
    assert searches(capsys) == 1
