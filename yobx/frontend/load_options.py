"""The user's choices that a front end needs in order to load a source."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from yobx._errors import ArgumentError
from yobx.frontend.signature import Port


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """Each field but the last is the argument of `yobx.to_onnx` with the same name."""

    inputs: Any = None
    dynamic_shapes: Any = None
    signature: str | None = None
    tag: str | None = None
    weights: str | os.PathLike[str] | None = None
    outputs: Sequence[str] | None = None
    custom_objects: Mapping[str, Any] | None = None
    trust_code: bool = False
    dequantize: bool | Literal["inside"] = False
    extra_converters: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    #: The inputs of the file that `yobx.verify` checks. They serve where neither `inputs` nor the source gives any.
    fallback_inputs: Sequence[Port] | None = None

    def trusts(self, op_type: str) -> bool:
        """Whether a stored graph may run this op, which yobx knows nothing about."""
        return self.trust_code or op_type in self.extra_converters

    def refuse(self, *names: str) -> None:
        """Raises if the user gave one of these options, which a front end cannot honour."""
        for name in names:
            if getattr(self, name) is not None:
                raise ArgumentError(f"this kind of model does not take the option {name!r}")

    def refuse_signatures(self) -> None:
        """Raises if the user chose a signature or a tag. A front end calls this for a source that has neither."""
        if self.signature is not None or self.tag is not None:
            raise ArgumentError("a signature or a tag chooses within a SavedModel that is given by its path")
