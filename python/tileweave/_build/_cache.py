"""The disk cache, which any number of processes share. Whatever goes wrong with it is a miss.

An entry is one file, renamed into place, that starts with a hash of its key and contents.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from .._base._settings import logger, number, setting, switched_on

_FORMAT = "tileweave-v1"
_DEFAULT_LIMIT_MB = 1024
_LONGEST_WAIT_SECONDS = 120.0
_ABANDONED_AFTER_SECONDS = 3600.0
_DIGEST_BYTES = hashlib.sha256().digest_size
# An entry is named by its key. Its lock, and a copy that is still being written, have suffixes.
_OUR_NAME = re.compile(r"[0-9a-f]{64}(\.lock|\..*\.\d+\.\d+)?")

_switched_on = True


def enable_cache() -> None:
    """Undoes `disable_cache`."""
    global _switched_on
    _switched_on = True


def disable_cache() -> None:
    """Makes this process compile and tune afresh, and store nothing. A jit function still remembers its own kernels."""
    global _switched_on
    _switched_on = False


def is_cache_enabled() -> bool:
    """False after `disable_cache`, or while TILEWEAVE_DISABLE_CACHE is 1."""
    return _switched_on and not switched_on("DISABLE_CACHE")


@contextlib.contextmanager
def switched_off() -> Iterator[None]:
    """`disable_cache` for the `with` block."""
    global _switched_on
    before, _switched_on = _switched_on, False
    try:
        yield
    finally:
        _switched_on = before


def roots() -> list[str]:
    """The folders that are searched, in order."""
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tileweave")
    listed = filter(None, (setting("CACHE_DIR") or "").split(os.pathsep))
    return list(map(os.path.expanduser, [*listed] or [default]))


def root() -> str:
    return roots()[0]


def folder() -> str:
    """The only folder that is written or trimmed. Its parent may be shared with other programs."""
    return os.path.join(root(), _FORMAT)


def limit_bytes() -> int:
    return number("CACHE_LIMIT_MB", _DEFAULT_LIMIT_MB) << 20


def make_key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def read(key: str) -> bytes | None:
    for position, each in enumerate(roots()):
        path = os.path.join(each, _FORMAT, key)
        try:
            with open(path, "rb") as file:
                digest, contents = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            continue
        if digest == _digest(key, contents):
            if position == 0:
                with contextlib.suppress(OSError):
                    os.utime(path)  # Trimming removes the least recently used first.
            return contents
    return None


def write(key: str, contents: bytes) -> None:
    limit = limit_bytes()
    path = os.path.join(folder(), key)
    partial = f"{path}.{os.uname().nodename}.{os.getpid()}.{threading.get_ident()}"
    try:
        os.makedirs(folder(), exist_ok=True)
        with open(partial, "wb") as file:
            file.write(_digest(key, contents) + contents)
        os.replace(partial, path)
        _trim(limit)
    except OSError as error:
        logger.info("cannot write to the cache: %s", error)
        _remove(partial)


@contextlib.contextmanager
def exclusively(key: str) -> Iterator[None]:
    """Lets one thread or process at a time make the entry `key`, if the file system allows and the wait is short."""
    import filelock  # It is slow to import, and a cached kernel takes no lock.

    path = os.path.join(folder(), f"{key}.lock")
    with contextlib.ExitStack() as cleanup:
        # A timeout is an OSError too. NotImplementedError is for a file system without locks.
        with contextlib.suppress(OSError, NotImplementedError):
            os.makedirs(folder(), exist_ok=True)
            cleanup.enter_context(filelock.FileLock(path).acquire(_LONGEST_WAIT_SECONDS, poll_interval=0.01))
            cleanup.callback(_remove, path)  # filelock would leave a file for every entry.
        yield


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(path)


class File(NamedTuple):
    used_ns: int
    size: int
    path: str


def _files() -> Iterator[File]:
    """The files in the folder that the cache itself wrote."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder()) as listing:
        for file in listing:
            with contextlib.suppress(FileNotFoundError):
                if _OUR_NAME.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                    yield File(file.stat().st_mtime_ns, file.stat().st_size, file.path)


def _is_entry(file: File) -> bool:
    return "." not in os.path.basename(file.path)


def entries() -> list[File]:
    """The entries, most recently used first."""
    return sorted(filter(_is_entry, _files()), reverse=True)


def clear() -> None:
    """Removes every entry, and spares the files of compiles that are under way."""
    _trim(-1)


def _trim(limit: int) -> None:
    """Removes the least recently used entries until the rest fit, and what dead writers left behind."""
    total = 0
    for file in sorted(_files(), reverse=True):
        if _is_entry(file):
            total += file.size
            if total > limit:
                _remove(file.path)
        elif file.used_ns / 1e9 < time.time() - _ABANDONED_AFTER_SECONDS:
            _remove(file.path)
