"""From a function and its options to an artifact: out of the disk cache, or from the compiler."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .. import _core
from .._base._settings import logger
from .._base._target import Target
from . import _cache, _toolchain
from ._headers import Headers, may_include_user_files
from ._options import Options

Postprocessor = Callable[[str, Target], str]
_P = TypeVar("_P", bound=Postprocessor)

_postprocessor: Postprocessor | None = None
# Each may know of one that has been registered elsewhere, which then counts instead.
postprocessor_sources: list[Callable[[], Postprocessor | None]] = []


def register_cuda_postproc(func: Postprocessor | None, override: bool = True) -> None:
    """Has `func(code, target) -> code` edit the CUDA text of every kernel that is compiled from now on.

    None removes it. While there is one, kernels are not cached.
    """
    global _postprocessor
    if _postprocessor is not None and not override:
        raise ValueError("a CUDA post-processor is registered already; pass override=True to replace it")
    _postprocessor = func


def register_cuda_postproc_callback(func: _P | None = None, override: bool = True) -> Any:
    """`register_cuda_postproc` as a decorator, bare or called."""
    if not callable(func):
        return functools.partial(register_cuda_postproc_callback, override=override if func is None else func)
    register_cuda_postproc(func, override)
    return func


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All the inputs of one compile."""

    function: _core.Function
    options: Options
    postprocessor: Postprocessor | None
    headers: Headers | None = None  # As they were when the first variant was compiled.
    arguments: tuple[tuple[str, str], ...] = ()  # What the function was made with. Only reports show them.

    @functools.cached_property
    def key(self) -> str | None:
        """The cache key, equal for recipes that give the same code. None if the result must not be cached."""
        text = str(self.function)
        if self.postprocessor or not _cache.is_cache_enabled() or may_include_user_files(text, self.options.flags):
            return None
        if self.options.line_info:  # The lines are then in the machine code, where they cannot be moved.
            text += str(_core.location_fingerprints(self.function))
        return _cache.make_key("kernel", _toolchain.identity(), self.options, text)

    def core_options(self) -> _core.CompileOptions:
        options = self.options.to_core()
        if self.postprocessor is not None:
            options.postprocess = functools.partial(_postprocess, self.postprocessor, self.options.target)
        return options

    def varied(self, **changes: Any) -> Recipe:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    def make(self) -> tuple[_core.Artifact, str]:
        """The artifact, and the CUDA compiler's log."""
        if self.key is None:
            return self._compile()
        if stored := self._read(self.key):
            return stored
        with _cache.exclusively(self.key):
            if stored := self._read(self.key):
                return stored
            artifact, log = self._compile()
            header = json.dumps({"log": log, "locations": _core.location_fingerprints(self.function)})
            _cache.write(self.key, header.encode() + b"\n" + artifact.to_bytes())
            return artifact, log

    def _compile(self) -> tuple[_core.Artifact, str]:
        if self.headers is not None and not self.headers.are_unchanged():
            raise RuntimeError(
                f"{self.function.name} needs another variant of its code, but a header that it includes has changed "
                "since it was compiled; compile it again"
            )
        _toolchain.prepare()
        artifact, log = _core.compile(self.function, self.core_options())
        logger.info("compiled %s for %s", artifact.name, self.options.target)
        return artifact, log

    def _read(self, key: str) -> tuple[_core.Artifact, str] | None:
        contents = _cache.read(key)
        if contents is None:
            return None
        text, _, stored = contents.partition(b"\n")
        header = json.loads(text)
        artifact = _core.Artifact.from_bytes(stored).relocated(header["locations"], self.function)
        return None if artifact is None else (artifact, header["log"])


def _postprocess(postprocessor: Postprocessor, target: Target, code: str) -> str:
    edited = postprocessor(code, target)
    if not isinstance(edited, str):
        raise TypeError(f"the CUDA post-processor must return the code, but returned {type(edited).__name__}")
    return edited


def recipe_for(function: _core.Function, options: Options, arguments: Iterable[tuple[str, str]] = ()) -> Recipe:
    registered = (find() for find in postprocessor_sources)
    return Recipe(function, options, next(filter(None, registered), _postprocessor), arguments=tuple(arguments))
