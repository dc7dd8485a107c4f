"""The version of TileLang that tileweave stands for, also as `importlib.metadata` gives it."""

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path
from typing import Any

TILELANG_VERSION = "0.1.16"


class Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return (
            f"Metadata-Version: 2.1\nName: tilelang\nVersion: {TILELANG_VERSION}\n" if filename == "METADATA" else None
        )

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(__file__).parent / path
