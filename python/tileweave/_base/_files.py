"""Where the package is installed, and writing the files that users ask for."""

from __future__ import annotations

import os

from .. import _core

FilePath = str | os.PathLike[str]

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def write_file(path: FilePath, contents: str | bytes, executable: bool = False) -> None:
    """Makes the folder if need be, and replaces the file all at once, so that a failure leaves an earlier one."""
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    _core.replace_file(os.fspath(path), contents.encode() if isinstance(contents, str) else contents, executable)
