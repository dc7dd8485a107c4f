"""What a kernel tells the compiler about itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ._tracer import builder, error, tracer
from ._values import Buffer, choice, node, static_int, whole_buffer

__all__ = [
    "annotate_compile_flags",
    "annotate_host_mapped_buffers",
    "annotate_l2_hit_ratio",
    "annotate_min_blocks_per_sm",
    "annotate_pass_configs",
    "annotate_restrict_buffers",
    "annotate_safe_value",
    "assume",
    "attr",
    "func_attr",
    "likely",
    "use_swizzle",
]


def assume(condition: Any) -> None:
    """Promises that `condition` holds in the rest of the block. The launcher checks that, or else the simulator."""
    builder().assume(node(condition))


def use_swizzle(panel_size: int, order: str = "row", enable: bool = True, offset: int = 0) -> None:
    """Runs the blocks through panels of that many rows (or "column"s) of the grid, so that they share more of L2."""
    by_column = choice("order", order, {"row": False, "column": True, "col": True})
    if enable:
        builder().set_block_order(static_int(panel_size, "panel_size"), by_column)


def annotate_min_blocks_per_sm(n: int) -> None:
    """Limits the registers of a thread, so that `n` blocks fit on one SM."""
    builder().set_min_blocks_per_sm(static_int(n, "the number of blocks"))


def annotate_safe_value(values: Mapping[Buffer, Any]) -> None:
    """Sets what loads beyond the edges of these tensors give, in place of zero: in the kernel, or in a T.sblock."""
    blocks = tracer().block_safe_values
    record = blocks[-1].__setitem__ if blocks else builder().set_safe_value
    for tensor, value in values.items():
        record(whole_buffer(tensor, "a key"), node(value, tensor.dtype))


def annotate_l2_hit_ratio(ratios: Mapping[Buffer, float]) -> None:
    """Keeps that share of each tensor in L2 while the kernel runs."""
    for tensor, ratio in ratios.items():
        builder().set_l2_hit_ratio(whole_buffer(tensor, "a key"), float(ratio))


def annotate_restrict_buffers(*buffers: Buffer) -> None:
    """Says that these tensors may overlap others, so that a call in which they do needs no second compile."""
    for buffer in buffers:
        builder().allow_aliasing(whole_buffer(buffer, "an argument of T.annotate_restrict_buffers"))


def annotate_host_mapped_buffers(*buffers: Buffer) -> None:
    """Says that a call passes these parameters as CPU tensors in pinned memory, which the kernels access directly.

    It holds for the whole function. Nothing is copied, and the caller synchronises before the CPU touches them again.
    """
    role = "an argument of T.annotate_host_mapped_buffers"
    tracer().host_mapped.extend((whole_buffer(buffer, role), builder().location()) for buffer in buffers)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Notes for whoever reads the traced function. The compiler does not."""
    tracer().attributes.update(attrs)


def likely(cond: Any) -> Any:
    """`cond`. The CUDA compiler arranges branches by itself."""
    return cond


def annotate_pass_configs(configs: Mapping[Any, Any]) -> None:
    """Options that travel with the function. Those given to `compile` win."""
    tracer().pass_configs.update(configs)


def annotate_compile_flags(flags: str | Sequence[str]) -> None:
    """Flags for the CUDA compiler that travel with the function."""
    tracer().compile_flags.extend([flags] if isinstance(flags, str) else flags)


@contextmanager
def attr(target: Any, key: str, value: Any) -> Iterator[None]:
    """Marks a block: "reduce_scope" names the operator of an all-reduce, and "pragma_import_c" holds CUDA text.

    "async_scope" and other pragmas are hints.
    """
    current = tracer()
    outer = current.reduce_operator
    if key == "reduce_scope":
        current.reduce_operator = target
    elif key == "pragma_import_c":
        current.builder.import_source(str(value))
    elif key != "async_scope" and not str(key).startswith("pragma_"):
        raise error(f"tileweave does not support the attribute {key!r}")
    yield
    current.reduce_operator = outer
