"""Reads an op's place in the model from its location, which JAX writes as `"name/stack/primitive"(call stack)`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir

from yobx.frontend.user_lines import users_line

_JITTED = re.compile(r"p?jit\((.*?)\)(?=/|$)")
#: Scopes that JAX opens by itself, and that would say nothing.
_PLUMBING = {"", "main", "closed_call", "_wrapped_jax_export_main"}


@dataclass(frozen=True)
class Place:
    """An op's location, with those of the calls that lead to it."""

    path: str
    location: Any = None
    caller: Place | None = None
    #: Whether the next name stack starts with the exported function itself.
    is_outermost: bool = True

    def of(self, location: Any) -> Place:
        """Returns the place of an op inside the function that is called here."""
        named = location
        # The op's type, which ends in a colon, may wrap its name stack.
        while isinstance(named, ir.NameLoc) and named.name_str.endswith(":"):
            named = named.child_loc
        stack = named.name_str if isinstance(named, ir.NameLoc) else ""
        scopes = _JITTED.sub(r"\1", stack).split("/")[self.is_outermost and stack.startswith(("jit(", "pjit(")) :]
        own = [scope for scope in scopes if scope not in _PLUMBING]
        return Place("/".join(filter(None, (self.path, *own))), location, self, self.is_outermost and not own)

    def line(self) -> str | None:
        return users_line(_frames(self.location), ()) or (self.caller.line() if self.caller else None)


def _frames(location: Any) -> Iterator[tuple[str, int]]:
    """Yields the call stack, from the innermost frame on."""
    if isinstance(location, ir.NameLoc):
        yield from _frames(location.child_loc)
    elif isinstance(location, ir.CallSiteLoc):
        yield from _frames(location.callee)
        yield from _frames(location.caller)
    elif isinstance(location, ir.FileLineColLoc):
        yield location.filename, location.start_line
