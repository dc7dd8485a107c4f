"""One search: compile every candidate, measure each, and store which was fastest."""

from __future__ import annotations

import dataclasses
import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base._settings import switched_on
from .._base._target import Target
from .._build import _cache
from .._jit._compile import map_in_parallel
from .._jit._kernel import JITKernel
from .._jit._memo import MEMBERS, Snapshot
from ._keys import stable_key
from ._measure import Bench, Method
from ._report import Listener, Progress, Trial, table

if TYPE_CHECKING:
    from ..language import PrimFunc

Config = Mapping[str, Any]
PASS_CONFIGS = "pass_configs"
_RECORD_VERSION = 1


@dataclasses.dataclass(frozen=True)
class AutotuneResult:
    """The fastest candidate, and how all of them fared. Times are in milliseconds."""

    latency: float
    config: dict[str, Any]
    ref_latency: float | None
    kernel: JITKernel
    trials: list[Trial]

    @property
    def libcode(self) -> str:
        """The winner's CUDA text."""
        return self.kernel.get_kernel_source()

    @property
    def func(self) -> PrimFunc:
        """The traced function that the winner was compiled from."""
        return self.kernel.prim_func

    def table(self) -> str:
        """Every configuration with its time, or the reason that it failed."""
        return table(self.trials)

    def _label(self, kernel: JITKernel) -> JITKernel:
        kernel.config, kernel.latency, kernel.ref_latency = self.config, self.latency, self.ref_latency
        return kernel


def checked_configs(function: Callable[..., Any], configs: Sequence[Config]) -> list[Config]:
    configs = list(configs)
    if not configs:
        raise ValueError("there are no configs to tune")
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for config in configs:
        if not isinstance(config, Mapping):
            raise TypeError(f"each config must be a dict of keyword arguments, but one is {config!r}")
        for key in config:
            if key != PASS_CONFIGS and key not in parameters and not takes_any:
                raise ValueError(f"the config key {key!r} is not a parameter of {name_of(function)}")
    return configs


def arguments_of(config: Config) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != PASS_CONFIGS}


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _describe(value: object) -> str:
    """The same in every process, as far as can be."""
    if not callable(value):
        return repr(value)
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):
        return name_of(value)


@dataclasses.dataclass
class Search:
    function: Callable[..., Any]
    configs: list[Config]
    build: Callable[[Config], JITKernel]
    method: Method
    target: Target
    identity: object  # The arguments and compile options. Its `repr` goes into the key.
    narrower_identity: object = None  # One that has the sizes of dynamic axes too. A result may be stored under it.
    # A stored result is dropped if its winner now traces to other code, unless that is expected.
    same_code: bool = True
    call_inputs: Callable[[JITKernel], Sequence[Any] | None] = lambda kernel: None
    listener: Listener = dataclasses.field(default_factory=Listener)

    def run(self) -> AutotuneResult:
        if not _cache.is_cache_enabled() or switched_on("AUTO_TUNING_DISABLE_CACHE"):
            return self._measure_all()
        key, before = self._key(self.identity), self._reads()
        with _cache.exclusively(key):
            result = self._recall(_cache.read(key), before)
            if result is None and self.narrower_identity not in (None, self.identity):
                result = self._recall(_cache.read(self._key(self.narrower_identity)), before)
            if result is None:
                result = self._measure_all()
                _cache.write(key, _record_of(result, _unchanged(before, self._reads())))
            else:
                self.listener.tell("cache_hit")
        return result

    def _reads(self) -> dict[str, str]:
        """What decides the choice besides the key and the winner's code, such as the values that a reference reads."""
        roots = {**self.method.checks, **({} if self.same_code else {"function": self.function})}
        supply = Snapshot(self.function, {"supply_prog": self.method.supply_prog}, {}).describe(with_arrays=False)
        described = Snapshot(self.function, roots, {}).describe() | supply
        return {path: stable_key(text)[:16] for path, text in described.items()}

    def _key(self, identity: object) -> str:
        """It holds nothing that an upgrade changes: not the build, and no option that has its default."""
        gpu = None if self.target.simulated else _core.find_gpu()
        given, usual = ({name: _describe(value) for name, value in vars(m).items()} for m in (self.method, Method()))
        what = (_describe(self.function), identity, self.configs, sorted(given.items() - usual.items()))
        return stable_key("tuning", str(self.target), gpu and gpu.name, *what)

    def _recall(self, stored: bytes | None, reads: Mapping[str, str]) -> AutotuneResult | None:
        if stored is None:
            return None
        record = json.loads(stored)
        if record["version"] != _RECORD_VERSION or not record.get("reads", {}).items() <= reads.items():
            return None
        trials = [Trial(config, *outcome) for config, outcome in zip(self.configs, record["trials"], strict=True)]
        try:
            kernel = self.build(self.configs[_fastest(trials)])
            if record.get("headers") != _headers_of(kernel):  # An old record says nothing of what was checked.
                Bench(self.method, self.call_inputs).check(kernel)
        except Exception:  # Measuring again tells why.
            return None
        if self.same_code and _code_of(kernel) != record["code"]:
            return None
        return _result(trials, kernel, record["reference"])

    def _measure_all(self) -> AutotuneResult:
        name = name_of(self.function)
        kernels = self._compile_all(name)
        bench = Bench(self.method, self.call_inputs)
        progress = Progress(f"measuring {name}", len(kernels))
        trials = []
        for index, kernel in enumerate(kernels):
            trials.append(self._try(index, kernel, bench))
            progress.advance()
        if all(trial.latency is None for trial in trials):
            raise RuntimeError(f"every configuration of {name} failed:\n{table(trials)}")
        print(f"tileweave: tuned {name}\n{table(trials)}", file=sys.stderr)
        winner = kernels[_fastest(trials)]
        return _result(trials, winner, bench.reference_latency(winner))

    def _try(self, index: int, kernel: JITKernel | Exception, bench: Bench) -> Trial:
        outcome = kernel if isinstance(kernel, Exception) else _attempt(bench.latency, kernel)
        if not isinstance(outcome, Exception):
            trial = Trial(self.configs[index], outcome)
            self.listener.tell("ok", index, trial, "passed" if self.method.checks else "not_run")
            return trial
        trial = Trial(
            self.configs[index], error=f"{type(outcome).__name__}: {next(iter(str(outcome).splitlines()), '')}"
        )
        if outcome is kernel:
            self.listener.tell("compile_error", index, trial)
        else:
            self.listener.tell(
                "timeout" if isinstance(outcome, TimeoutError) else "benchmark_error", index, trial, "unknown"
            )
        return trial

    def _compile_all(self, name: str) -> list[Any]:
        progress = Progress(f"compiling {name}", len(self.configs))

        def compile_one(config: Config) -> Any:
            outcome = _attempt(self.build, config)
            progress.advance()
            return outcome

        return map_in_parallel(compile_one, self.configs, None, ignore_error=False)


def _code_of(kernel: JITKernel) -> str:
    return stable_key(_core.stable_text(kernel.prim_func._function))


def _headers_of(kernel: JITKernel) -> str:
    return kernel._program.headers.digest if kernel._program.headers else ""


def _unchanged(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """Leaves out what the search itself changes, such as a counter or a log that the reference keeps."""
    changed = {path for path in before if before[path] != after.get(path)}
    logs = tuple(path.removesuffix(MEMBERS) + "[" for path in changed if path.endswith(MEMBERS))
    return {path: value for path, value in before.items() if path not in changed and not path.startswith(logs)}


def _record_of(result: AutotuneResult, reads: Mapping[str, str]) -> bytes:
    record = {
        "version": _RECORD_VERSION,
        "trials": [(trial.latency, trial.error) for trial in result.trials],
        "reference": result.ref_latency,
        "code": _code_of(result.kernel),
        "headers": _headers_of(result.kernel),
        "reads": reads,
    }
    return json.dumps(record).encode()


def _attempt(work: Callable[[Any], Any], subject: object) -> Any:
    """The result, or else the exception, without the frames that would keep its tensors alive."""
    try:
        return work(subject)
    except Exception as error:
        return error.with_traceback(None)


def _fastest(trials: Sequence[Trial]) -> int:
    return min((trial.latency, index) for index, trial in enumerate(trials) if trial.latency is not None)[1]


def _result(trials: list[Trial], kernel: JITKernel, ref_latency: float | None) -> AutotuneResult:
    best = trials[_fastest(trials)]
    result = AutotuneResult(best.latency or 0.0, dict(best.config), ref_latency, kernel, trials)
    result._label(kernel)
    return result
