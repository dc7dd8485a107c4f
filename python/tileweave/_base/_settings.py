"""Environment variables and logging."""

from __future__ import annotations

import logging
import os

logger = logging.getLogger("tileweave")


def setting(name: str) -> str | None:
    """The variable TILEWEAVE_<name>, or else TileLang's of the same name."""
    return os.environ.get(f"TILEWEAVE_{name}") or os.environ.get(f"TILELANG_{name}") or None


def switched_on(name: str) -> bool:
    return (setting(name) or "").lower() in ("1", "true", "yes", "on")


def number(name: str, default: int) -> int:
    text = setting(name)
    if text is None:
        return default
    if not text.isdecimal():
        raise ValueError(f"TILEWEAVE_{name} must be a whole number that is not negative, but is {text!r}")
    return int(text)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def set_log_level(level: int | str) -> None:
    """Sets the threshold of the "tileweave" logger, by number or by a name such as "INFO"."""
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
