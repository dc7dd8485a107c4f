"""Layers whose weights are spread over the ranks of a world, built on `tileweave.ops`.

In a world that was made from a DeviceMesh their parameters are DTensors, and a DTensor input gives a DTensor output.
"""

from __future__ import annotations

from ._experts import ExpertParallelMoE
from ._linear import ColumnParallelLinear, RowParallelLinear

__all__ = ["ColumnParallelLinear", "ExpertParallelMoE", "RowParallelLinear"]
