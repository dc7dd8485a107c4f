"""Strings that stand for kernels and jit functions in code that torch traces.

A graph cannot hold our objects, and Dynamo would turn a number into a variable.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

_serials = itertools.count()
_living: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def new_token(subject: object) -> str:
    """A string that `by_token` turns back into `subject` for as long as that lives."""
    token = str(next(_serials))
    _living[token] = subject
    return token


def by_token(token: str) -> Any:
    return _living[token]
