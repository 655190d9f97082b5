"""The refusal that narrower `dynamic_shapes` would avoid."""

from __future__ import annotations

from typing import Any

from yobx._errors import ConversionError
from yobx.torch.tracing.size_conditions import SizeSpace


class SizeRefusal(ConversionError):
    """The model converts only at the sizes for which `claim`, a condition in the symbols of `space`, holds."""

    def __init__(self, message: str, space: SizeSpace, claim: Any) -> None:
        super().__init__(message)
        self.space, self.claim = space, claim

    def __reduce__(self) -> tuple[Any, ...]:
        return ConversionError, (str(self),)  # The space holds the examples, which another process does not need.
