"""A TileScale program expects NCCL, but gets gloo where its ranks are simulated or share a GPU.

These are the calls of torch.distributed that such a program makes and gloo refuses.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist


@functools.cache
def stand_in() -> None:
    for name, adapter in (
        ("all_gather_into_tensor", _all_gather_into_tensor),
        ("all_to_all", _all_to_all),
        ("new_group", _new_group),
    ):
        _adapt(name, adapter)


def replace_nccl() -> None:
    """Where there is no GPU, a program that opens its own process group gets gloo too."""
    _adapt("init_process_group", _init_process_group)


def _adapt(name: str, adapter: Any) -> None:
    original = getattr(dist, name)
    setattr(dist, name, functools.update_wrapper(functools.partial(adapter, original), original))


def _init_process_group(original: Any, backend: Any = None, *args: Any, **keywords: Any) -> Any:
    if backend is None or "nccl" in backend.lower():
        backend = "gloo"
        for of_nccl in ("device_id", "pg_options"):
            keywords.pop(of_nccl, None)
        stand_in()
    return original(backend, *args, **keywords)


def _all_gather_into_tensor(original: Any, output_tensor: Any, input_tensor: Any, *args: Any, **keywords: Any) -> Any:
    """NCCL also stacks the parts along a new axis."""
    if output_tensor.is_contiguous():
        output_tensor, input_tensor = output_tensor.view(-1), input_tensor.reshape(-1)
    return original(output_tensor, input_tensor, *args, **keywords)


def _all_to_all(
    original: Any,
    output_tensor_list: list[Any],
    input_tensor_list: list[Any],
    group: Any = None,
    async_op: bool = False,
) -> Any:
    if dist.get_backend(group) != "gloo":
        return original(output_tensor_list, input_tensor_list, group, async_op)
    sent = [part.detach().cpu().contiguous().view(-1).view(torch.uint8) for part in input_tensor_list]
    sizes = [part.nbytes for part in output_tensor_list]
    received = torch.empty(sum(sizes), dtype=torch.uint8, device="cpu")
    work = dist.all_to_all_single(received, torch.cat(sent), sizes, [len(part) for part in sent], group, async_op=True)
    work.wait()
    for output, part in zip(output_tensor_list, received.split(sizes), strict=True):
        output.copy_(part.view(output.dtype).view(output.shape))
    return work if async_op else None


def _new_group(
    original: Any, ranks: Any = None, timeout: Any = None, backend: Any = None, *args: Any, **keywords: Any
) -> Any:
    if backend == "nccl" and dist.get_backend() == "gloo":
        backend = "gloo"
    return original(ranks, timeout, backend, *args, **keywords)
