"""Which part of a source to convert, and on what terms to load it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from yobx._errors import ArgumentError


@dataclass(frozen=True)
class Choice:
    """The arguments of `to_onnx` with these names."""

    signature: str | None = None
    tag: str | None = None
    outputs: Sequence[str] | None = None
    custom_objects: Mapping[str, Any] | None = None
    trust_code: bool = False
    #: The op types that the user has converters for.
    users_ops: Collection[Any] = ()

    def trusts(self, op_type: str) -> bool:
        """Whether a stored graph may run an op that yobx knows nothing about."""
        return self.trust_code or op_type in self.users_ops

    def refuse_signatures(self) -> None:
        if self.signature is not None or self.tag is not None:
            raise ArgumentError("a signature or a tag chooses within a SavedModel that is given by its path")


DEFAULTS = Choice()


def as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def position_of(name: str, names: Sequence[str], role: str) -> int:
    """Takes TensorFlow's way to write a tensor's name, with `:0`, too."""
    for spelling in (name, name.removesuffix(":0")):
        if spelling in names:
            return names.index(spelling)
    raise ArgumentError(f"the model has no {role} {name!r}; it has {list(names)}")
