"""Finds the fastest of a kernel's configurations, and remembers it."""

from ._decorator import autotune
from ._measure import get_autotune_inputs, set_autotune_inputs
from ._search import AutotuneResult
from ._tuner import AutoTuner

__all__ = ["AutoTuner", "AutotuneResult", "autotune", "get_autotune_inputs", "set_autotune_inputs"]
