"""What kernels.py measures: each example at a realistic size, its configurations, and the rivals for the same work.

tileweave and TileLang get the same list of configurations. Beside the example's defaults, which were chosen for
tileweave, each list has the tile sizes and thread counts that are usual in TileLang programs.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

from . import attentions, products, serving, streams
from .workload import GIGA, TERA, Workload

__all__ = ["GIGA", "TERA", "Workload", "workloads"]


def workloads():
    return [*products.workloads(), *attentions.workloads(), *streams.workloads(), *serving.workloads()]
