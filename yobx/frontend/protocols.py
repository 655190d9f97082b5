"""What the pipeline requires of a front end, and of the model that a front end loads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

import numpy as np

from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend.load_options import LoadOptions
from yobx.frontend.op_catalog import OpEntry
from yobx.frontend.signature import Port, Signature


class RunnableModel(Protocol):
    """The half of a `SourceModel` that `verify` needs."""

    @property
    def signature(self) -> Signature:
        """The inputs, outputs and state. They do not change once the model is loaded."""

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        """Runs the model in its own framework, without changing it. Returns the outputs, then the next state.

        It raises `SourceError` for inputs that the model does not accept, and `SourceTimeout` after `seconds`. Only a
        model whose traits say `may_run_forever` is given a time limit.
        """


class SourceModel(RunnableModel, Protocol):
    """A loaded model. yobx converts it with `build`, and checks the result against `run`."""

    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        """Adds the nodes that compute the model to `g`, or raises `ConversionError`.

        `inputs` has a value for each of `signature.all_inputs`, and the result has one for each of
        `signature.all_output_names`. The caller declares the graph's inputs and outputs, so one model can be built
        inside another. A diagnosis calls this method again, with a new builder.
        """


class BuildAgain(Exception):
    """`SourceModel.build` has changed how it converts the model, and asks to be called again with a new builder."""


class Frontend(Protocol):
    """Loads the models of one framework or file format."""

    name: str

    def accepts(self, source: Any, inputs: Any) -> bool:
        """Whether `source` is this front end's to load. It must import no framework, since every front end is asked.

        A file comes first as a `pathlib.Path`. If no front end accepts that, yobx identifies the file's format, and
        asks again with a `ModelFile`.
        """

    def load(self, source: Any, options: LoadOptions) -> SourceModel:
        """Loads or traces a source that `accepts` took, or raises `ConversionError`."""

    def supported_ops(self) -> Iterable[OpEntry]:
        """Lists the ops for `yobx ops`. It raises `MissingFramework` if it needs a package that is not installed."""


@runtime_checkable
class CutsGraphs(Protocol):
    """A front end whose `inputs` and `outputs` may name tensors inside a model."""

    def inner_tensors(self, source: Any, options: LoadOptions) -> Iterable[tuple[str, Port]]:
        """Lists the tensors that can be named, each with the type of its op, for `yobx inspect --tensors`."""

    def cut_around(self, source: Any, options: LoadOptions, refused: set[str]) -> Mapping[str, Any]:
        """Returns the `inputs` or `outputs` that leave out the ops of the `refused` types, or nothing."""


@runtime_checkable
class HasExecutionMode(Protocol):
    """A front end whose framework the user's script may have put into a mode that yobx cannot work in."""

    def execution_mode(self) -> AbstractContextManager[None]:
        """Returns a context that holds the right mode. It must import no framework that is not loaded yet."""
