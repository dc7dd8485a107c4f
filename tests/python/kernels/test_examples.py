"""Every example checks itself against torch, and is fit to be timed."""

import re
import runpy
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[3] / "examples"
SCRIPTS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"demo", "online_softmax"})

# An example's builder, and arguments of the size that one would time.
FULL_SIZE = [
    ("add.add", ()),
    ("attention.attention", (4, 32, 4096, 128, False)),
    ("attention.attention", (4, 32, 4096, 128, True)),
    ("attention_backward.attention_backward", (4, 32, 4096, 128, False)),
    ("attention_backward.attention_backward", (4, 32, 4096, 128, True)),
    ("attention_decode.attention_decode", (32, 8192, 32, 8, 128)),
    ("attention_gqa.attention_gqa", (4, 4096, 32, 8, 128)),
    ("attention_mla.mla_decode", (128, 128, 4096)),
    ("attention_ping_pong.attention_ping_pong", (4, 32, 4096, 128)),
    ("attention_sparse.attention_sparse", (128, 128, 2048)),
    ("attention_varlen.attention_varlen", (32, 128)),
    ("convolution.convolution", (128, 56, 128, 128, 3, 1, 1)),
    ("fp8_cast.fp8_cast", (8192, 8192)),
    ("gemm.matmul", (4096, 4096, 4096)),
    ("gemm_fp8.matmul_fp8", (4096, 4096, 4096)),
    ("gemm_grouped.matmul_grouped", (8, 4096, 4096)),
    ("gemm_int4.matmul_int4", (4096, 4096, 4096)),
    ("gemm_multicast.matmul_multicast", (8192, 8192, 8192)),
    ("gemm_split_k_cluster.matmul_split_k_cluster", (64, 2048, 16384)),
    ("gemm_split_k.matmul_split_k", (512, 512, 16384)),
    ("gemv.gemv", (16384, 16384)),
    ("layer_norm.layer_norm", (8192,)),
    ("linear_attention.linear_attention", (4, 32, 4096, 128)),
    ("rms_norm.rms_norm", (8192, 8192)),
    ("softmax.softmax", (8192, 8192)),
    ("softmax_cluster.softmax_cluster", (1024, 131072)),
    ("top_k.top_k", (16384, 256, 8)),
]


@pytest.mark.parametrize("name", SCRIPTS)
def test_example_matches_torch(name, examples, device, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    torch.manual_seed(0)
    examples(name).main()
    assert "match" in capsys.readouterr().out


@pytest.mark.usefixtures("examples")
@pytest.mark.parametrize(("builder", "arguments"), FULL_SIZE, ids=[name.split(".")[0] for name, _ in FULL_SIZE])
def test_full_size_example_keeps_to_registers_and_overlaps_its_wgmmas(builder, arguments, monkeypatch):
    monkeypatch.setenv("TILEWEAVE_DEFAULT_TARGET", "cuda -arch=sm_90")
    module, function = builder.split(".")
    log = runpy.run_path(str(EXAMPLES / f"{module}.py"))[function].compile(*arguments)._compiler_log
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)
    assert set(local_bytes) == {"0"}, log
    assert not re.search(r"C75\d\d", log), log


def test_readme_lists_every_example():
    readme = (EXAMPLES / "README.md").read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f"({path.name})" not in readme] == []
