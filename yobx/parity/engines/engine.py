"""One interface to the engines that run an ONNX model: onnxruntime, `onnx.reference`, OpenVINO, OpenCV and tract."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import onnx
import onnxruntime

from yobx._errors import ArgumentError, MissingFramework
from yobx._text import brief
from yobx._timeouts import interrupting_after
from yobx.builder.export import ExportedModel
from yobx.builder.onnx_io.reader import read_model
from yobx.parity.engines.onnxruntime_sessions import CPU, open_session, run_session
from yobx.parity.engines.runtime_process import RUNTIMES, RuntimeProcess

ONNXRUNTIME, REFERENCE = "onnxruntime", "reference"
ENGINES = (ONNXRUNTIME, REFERENCE, *RUNTIMES)
#: Runs a loaded model. It takes the inputs by name and a time limit in seconds, and raises `RunError`.
Runner: TypeAlias = Callable[[Mapping[str, Any], float | None], list[Any]]


class RunError(Exception):
    """The engine cannot load the model, or fails on these inputs."""


@dataclass(frozen=True)
class Engine:
    """A runtime that can run an ONNX file, with onnxruntime's execution provider if it is onnxruntime."""

    name: str = ONNXRUNTIME
    provider: str = CPU
    #: Whether onnxruntime may fuse QuantizeLinear and DequantizeLinear into its integer kernels. Either way it is the
    #: same engine, with the same float kernels.
    fuses_pairs: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        if self.name == REFERENCE:
            return "onnx.reference"
        if self.is_external:
            return RUNTIMES[self.name].title
        return self.name if self.provider == CPU else f"{self.name}'s {self.provider}"

    @property
    def is_external(self) -> bool:
        """Whether this is an optional runtime, which runs in a process of its own."""
        return self.name in RUNTIMES

    @property
    def is_installed(self) -> bool:
        return not self.is_external or RUNTIMES[self.name].is_installed

    @property
    def for_single_nodes(self) -> Engine:
        """The engine that runs a file node by node. An external one needs weights and sizes to be constants."""
        return Engine() if self.is_external else self

    def title(self, runner: Runner) -> str:
        """Returns the engine's name with its version. `runner` is a file that it has opened."""
        if isinstance(runner, _ExternalRunner):
            return runner.process.title
        if self.name == REFERENCE:
            return f"{self} {onnx.__version__}"
        return f"{self.name} {onnxruntime.__version__}{'' if self.provider == CPU else f', {self.provider}'}"

    @property
    def other(self) -> Engine:
        """The engine for a second opinion: `onnx.reference` for onnxruntime's CPU, and that CPU for all others."""
        return Engine(REFERENCE if self == Engine() else ONNXRUNTIME)

    def open_file(self, path: Path) -> Runner:
        if self.name == REFERENCE:
            return reference_runner(read_model(path))
        if self.is_external:
            return _ExternalRunner(self.name, path)
        with _as_run_errors():
            return _session_runner(open_session(str(path), provider=self.provider, fuses_pairs=self.fuses_pairs))

    def open_unoptimized(self, model: onnx.ModelProto) -> Runner:
        """Loads a model without onnxruntime's graph optimiser, so that each node runs as it is written."""
        if self.name == REFERENCE:
            return reference_runner(ExportedModel(model, []))
        with _as_run_errors():
            return _session_runner(open_session(model.SerializeToString(), "DISABLE_ALL", self.provider))


#: onnxruntime in the place of another runtime, which does not share the errors of onnxruntime's integer kernels.
STAND_IN = Engine(fuses_pairs=False)


def choose_engine(name: str | None, provider: str | None, default: Engine) -> Engine:
    """Returns the engine that the user's options name. A provider's name may be short, such as "cuda".

    A provider that is not available is an error, since onnxruntime would silently fall back to the CPU.
    """
    if name is None and provider is None:
        return default
    name = name or ONNXRUNTIME
    if name not in ENGINES:
        raise ArgumentError(f"there is no engine {name!r}; choose one of {', '.join(ENGINES)}")
    if not (engine := Engine(name)).is_installed:
        raise MissingFramework.for_extra(f"this needs {engine}", name)
    if provider is None:
        return engine
    if name != ONNXRUNTIME:
        raise ArgumentError("only onnxruntime has execution providers")
    available = onnxruntime.get_available_providers()
    for full in available:
        if provider.casefold() in (full.casefold(), full.removesuffix("ExecutionProvider").casefold()):
            return Engine(name, full)
    raise ArgumentError(f"this onnxruntime has no provider {provider!r}; it has {', '.join(available)}")


def reference_runner(model: ExportedModel, extra: Sequence[Any] = (), *, strict: bool = True) -> Runner:
    """Loads a model in `onnx.reference`, with the `extra` operators added.

    With `strict`, a node fails on operands that ONNX's specification forbids.
    """
    from yobx.parity.engines.reference import evaluator_for  # `onnx.reference` takes a while to import.

    with _as_run_errors():
        evaluate = evaluator_for(model.with_weights_as_inputs(), extra, strict=strict)
    weights = {weight.name: weight.read() for weight in model.weights}

    def run(feed: Mapping[str, Any], seconds: float | None) -> list[Any]:
        with _as_run_errors(), interrupting_after(seconds):
            return evaluate({**weights, **feed})

    return run


class _ExternalRunner:
    def __init__(self, runtime: str, path: Path) -> None:
        model = read_model(path)
        with _as_run_errors():
            self.process = RuntimeProcess(runtime, path, model.skeleton.graph.output, model.nbytes)

    def __call__(self, feed: Mapping[str, Any], seconds: float | None) -> list[Any]:
        with _as_run_errors():
            return self.process(feed, seconds)


def _session_runner(session: Any) -> Runner:
    def run(feed: Mapping[str, Any], seconds: float | None) -> list[Any]:
        with _as_run_errors():
            return run_session(session, feed, seconds)

    return run


@contextmanager
def _as_run_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The engines' errors share no narrower base class.
        raise RunError(brief(error)) from error
