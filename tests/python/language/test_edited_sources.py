"""A kernel is traced from the code that Python runs, whatever has happened to its file since."""

import importlib.util
import linecache

import pytest

import tileweave
from kernel_runner import ints, run

SOURCE = """
import tileweave
import tileweave.language as T


@T.macro
def macro_value():
    return 1


def factory():
    @T.prim_func
    def main(out: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=1):
            out[0] = macro_value() + 10
    return main


@tileweave.jit
def eager(out: T.Tensor((1,), T.int32)):
    with T.Kernel(1, threads=1):
        out[0] = macro_value() + 10
"""
WITHOUT_DECORATORS = SOURCE.replace("@T.macro", "").replace("@tileweave.jit", "")


def imported(path, text):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("kernels", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("edited", [SOURCE.replace("+ 10", "- 200"), "\n\n" + SOURCE, "def broken(:"])
def test_an_edit_after_the_import_changes_nothing(tmp_path, edited):
    module = imported(tmp_path / "kernels.py", SOURCE)
    (tmp_path / "kernels.py").write_text(edited)
    linecache.clearcache()
    assert run(module.factory(), ints(1)) == run(module.eager.get_tir(), ints(1)) == 11


def test_each_import_of_a_file_has_its_own_kernels(tmp_path):
    first = imported(tmp_path / "kernels.py", SOURCE)
    second = imported(tmp_path / "kernels.py", SOURCE.replace("+ 10", "+ 200"))
    assert (run(second.factory(), ints(1)), run(first.factory(), ints(1))) == (201, 11)


def test_a_factory_under_jit_remembers_its_file(tmp_path):
    text = WITHOUT_DECORATORS.replace("def factory", "@tileweave.jit\ndef factory")
    module = imported(tmp_path / "kernels.py", text)
    (tmp_path / "kernels.py").write_text(text.replace("+ 10", "+ 200"))
    assert run(module.factory.get_tir(), ints(1)) == 11


def test_a_kernel_whose_text_was_never_seen_is_refused(tmp_path):
    module = imported(tmp_path / "kernels.py", WITHOUT_DECORATORS)
    (tmp_path / "kernels.py").write_text(WITHOUT_DECORATORS.replace("+ 10", "+ 200"))
    with pytest.raises(tileweave.CompileError, match="this file has changed since `main` was imported"):
        module.factory()


def test_an_edit_elsewhere_in_the_file_does_not_matter(tmp_path):
    module = imported(tmp_path / "kernels.py", WITHOUT_DECORATORS)
    (tmp_path / "kernels.py").write_text(WITHOUT_DECORATORS.replace("return 1", "return 200"))
    assert run(module.factory(), ints(1)) == 11
