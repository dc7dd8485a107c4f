"""What the GPUs of some ranks can do to each other's memory."""

from __future__ import annotations

import socket
from typing import NamedTuple

from .. import _core
from ._group import Group

NO_PEER_ACCESS = "`tileweave doctor` shows which GPUs are linked; choose those with CUDA_VISIBLE_DEVICES"


class Link(NamedTuple):
    """NVLink carries both. PCIe carries no atomics, and on some machines not even loads and stores."""

    has_access: bool = True
    has_atomics: bool = True


def links_within(group: Group, gpu: int | None, nodes: int = 1) -> Link:
    """What holds between any two ranks of a node that are on one host. All ranks must call this."""
    if group.shares_process:
        return Link()
    host, size = socket.gethostname(), group.size // nodes
    places = group.gather("looking at the GPUs' links", (host, _identity(gpu)))
    near = places[group.rank // size * size :][:size]
    own = [_link_to(gpu, other) for other_host, other in near if other_host == host]
    links = [link for each in group.gather("looking at the GPUs' links", own) for link in each]
    return Link(all(link.has_access for link in links), all(link.has_atomics for link in links))


def _identity(gpu: int | None) -> str:
    """Processes may number their GPUs differently."""
    import torch

    return "" if gpu is None else str(torch.cuda.get_device_properties(gpu).uuid)


def _link_to(gpu: int | None, identity: str) -> Link:
    import torch

    if gpu is None or identity == _identity(gpu):
        return Link()
    other = next((index for index in range(torch.cuda.device_count()) if _identity(index) == identity), None)
    if other is None:  # The driver may map a hidden GPU's memory, but says nothing of it.
        return Link(has_atomics=False)
    return Link(torch.cuda.can_device_access_peer(gpu, other), _core.has_peer_atomics(gpu, other))
