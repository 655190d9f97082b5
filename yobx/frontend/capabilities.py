"""Optional protocols for a `SourceModel`. Each one makes `verify` or `inspect` better.

Callers use the function below each protocol, which supplies a default for a model that lacks the protocol.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from yobx._errors import ConversionError
from yobx.builder.dtypes import DType, is_float
from yobx.builder.metadata import OWN_PREFIX
from yobx.builder.protocol import Shape
from yobx.frontend.fixed_draws import FixedDraws
from yobx.frontend.protocols import RunnableModel
from yobx.frontend.runs import Sample, perturbed
from yobx.frontend.signature import Port, Signature
from yobx.frontend.tape import Tape


@runtime_checkable
class Stateful(Protocol):
    """A model whose signature has state must implement this."""

    def current_state(self) -> list[np.ndarray]:
        """Returns the value that each variable of `signature.state` has now."""


def current_state(source: RunnableModel) -> list[np.ndarray]:
    return source.current_state() if isinstance(source, Stateful) else []


@runtime_checkable
class StructuredInputs(Protocol):
    """A model whose arguments are more than a flat list of independent arrays."""

    @property
    def examples(self) -> Sequence[np.ndarray | None]:
        """For each input, the array that the user gave as an example, or None."""

    def flatten(self, feed: Any) -> list[Any]:
        """Turns one call's arguments, which may be nested, into one item for each input."""

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        """Adjusts random inputs that must fit together, as the parts of a ragged tensor do. None if it cannot."""


class _IndependentInputs:
    def __init__(self, count: int) -> None:
        self.examples = [None] * count

    def flatten(self, feed: Any) -> list[Any]:
        return list(feed)

    def make_valid(self, feed: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray] | None:
        return feed


def input_structure(source: RunnableModel) -> StructuredInputs:
    return source if isinstance(source, StructuredInputs) else _IndependentInputs(len(source.signature.inputs))


#: The ranks at which to try an input that has no shape, in order.
LIKELY_RANKS = (2, 1, 4, 0, 3, 5)


@runtime_checkable
class HasLikelyShapes(Protocol):
    def likely_shapes(self) -> Iterable[Sequence[Shape]]:
        """Yields choices of a shape for each input. Only those for the inputs that have no shape are used."""


def likely_shapes(source: RunnableModel) -> Iterable[Sequence[Shape]]:
    """Returns the model's own choices of shapes. By default each choice gives all inputs the same rank."""
    if isinstance(source, HasLikelyShapes):
        return source.likely_shapes()
    return ([(None,) * rank] * len(source.signature.inputs) for rank in LIKELY_RANKS)


@dataclass(frozen=True)
class Traits:
    """The facts about a model that decide how `verify` runs it and judges its results."""

    #: The floating-point dtypes that the model computes in. The coarsest of them sets the tolerance.
    float_dtypes: frozenset[DType]
    is_random: bool = False
    #: Whether the model has a loop that only its data ends. Its runs then get a time limit.
    may_run_forever: bool = False
    #: Whether the model itself rounds values to 8 bits or the like. A file that does so too is then held to be exact.
    quantizes: bool = False
    #: Whether the model runs in another process, and any thread may call it. It then runs while the file does.
    runs_in_worker: bool = False


@runtime_checkable
class HasTraits(Protocol):
    def traits(self) -> Traits: ...


def traits(source: RunnableModel) -> Traits:
    """Returns the model's traits. By default it is deterministic, and computes in the dtypes of its inputs."""
    if isinstance(source, HasTraits):
        return source.traits()
    return Traits(frozenset(port.dtype for port in source.signature.all_inputs if is_float(port.dtype)))


@runtime_checkable
class Perturbable(Protocol):
    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        """Runs the model on `perturbed` inputs, with `perturbed` copies of its weights."""


def run_perturbed(source: RunnableModel, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Shows how far rounding alone moves the model's results. By default only the inputs are perturbed."""
    if isinstance(source, Perturbable):
        return source.run_perturbed(sample, epsilon, rng)
    feed, state = ([perturbed(x, epsilon, rng) for x in arrays] for arrays in (sample.feed, sample.state))
    return source.run(feed, state)


@runtime_checkable
class Recordable(Protocol):
    def record(self, sample: Sample) -> Tape:
        """Runs the model op by op on the sample's feed and state. The tape's outputs are in the order of `run`'s.

        It raises `SourceError` if the model rejects them, and `OpRejected` where it can name the op.
        """


def record(source: RunnableModel, sample: Sample) -> Tape:
    if not isinstance(source, Recordable):
        raise ConversionError("the source's front end cannot run it op by op")
    return source.record(sample)


@runtime_checkable
class HasFixableDraws(Protocol):
    def with_fixed_draws(self, draws: FixedDraws) -> RunnableModel:
        """Returns a model whose random ops give `draws`. Its tape marks as random only the ops that it cannot fix."""


def with_fixed_draws(source: RunnableModel, draws: FixedDraws) -> RunnableModel:
    return source.with_fixed_draws(draws) if isinstance(source, HasFixableDraws) else source


@runtime_checkable
class Reseedable(Protocol):
    def with_seed(self, seed: int) -> RunnableModel:
        """Returns a model whose generators start from this seed. It is needed where `run` repeats its draws."""


def with_seed(source: RunnableModel, seed: int) -> RunnableModel:
    return source.with_seed(seed) if isinstance(source, Reseedable) else source


class KernelVariants(NamedTuple):
    """The same model on the other sets of kernels that its framework has."""

    #: The framework's name, for messages.
    framework: str
    #: The variant whose kernels define the ops. It must be `Recordable`, and give each quantised value its `grid`.
    reference: RunnableModel
    others: Sequence[RunnableModel]

    @property
    def fastest_first(self) -> list[RunnableModel]:
        return [*self.others, self.reference]


@runtime_checkable
class HasKernelVariants(Protocol):
    def kernel_variants(self) -> KernelVariants | None: ...


def kernel_variants(source: RunnableModel) -> KernelVariants | None:
    return source.kernel_variants() if isinstance(source, HasKernelVariants) else None


class Metadata(NamedTuple):
    """What a source says about itself, such as its labels, for the ONNX file's metadata."""

    entries: dict[str, str]
    #: A sentence for each part that could not be read.
    warnings: list[str]


@runtime_checkable
class HasMetadata(Protocol):
    def metadata(self, signature: Signature) -> Metadata:
        """`signature` is the model's own, with the names that the inputs and outputs have in the ONNX file."""


def metadata(source: RunnableModel, signature: Signature) -> Metadata:
    """Returns the source's metadata, without the keys that tell yobx how to judge a file: a source may be untrusted."""
    entries, warnings = source.metadata(signature) if isinstance(source, HasMetadata) else Metadata({}, [])
    return Metadata({key: value for key, value in entries.items() if not key.startswith(OWN_PREFIX)}, warnings)


class Inventory(NamedTuple):
    """What `yobx inspect` shows of a source."""

    outputs: list[Port]
    ops: Counter[str]
    parameters: int


@runtime_checkable
class Inspectable(Protocol):
    def inventory(self) -> Inventory: ...


def inventory(source: RunnableModel) -> Inventory | None:
    return source.inventory() if isinstance(source, Inspectable) else None
