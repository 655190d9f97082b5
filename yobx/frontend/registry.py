"""The registered front ends, and the choice of one for a source."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from yobx._errors import ArgumentError
from yobx.frontend.formats import ModelFile
from yobx.frontend.identification import check_takes_weights, identify
from yobx.frontend.protocols import Frontend, HasExecutionMode

#: The front ends by name, in the order of registration.
FRONTENDS: dict[str, Frontend] = {}


def register_frontend(frontend: Frontend) -> None:
    """Adds a front end. It is asked before the earlier ones, and it replaces one that has the same name."""
    FRONTENDS.pop(frontend.name, None)
    FRONTENDS[frontend.name] = frontend


def register_built_in(*frontends: Frontend) -> None:
    """Adds yobx's own front ends, as if before those that a user has registered already."""
    own = list(FRONTENDS.values())
    for frontend in (*frontends, *own):
        register_frontend(frontend)


def frontend_for(source: Any, inputs: Any) -> Frontend:
    for frontend in reversed(FRONTENDS.values()):
        if frontend.accepts(source, inputs):
            return frontend
    raise ArgumentError(f"cannot convert a {type(source).__name__}: give a function, a model or the path of a model")


@contextmanager
def frameworks_prepared() -> Iterator[None]:
    """Holds each framework in the mode that its front end needs. Every public function that runs a source enters it."""
    with ExitStack() as modes:
        for frontend in FRONTENDS.values():
            if isinstance(frontend, HasExecutionMode):
                modes.enter_context(frontend.execution_mode())
        yield


def source_at(path: str | os.PathLike[str], weights: str | os.PathLike[str] | None = None) -> Path | ModelFile:
    """Returns the path itself if a front end takes it as it is, and otherwise the file with its format identified."""
    is_claimed = any(frontend.accepts(Path(path), None) for frontend in FRONTENDS.values())
    source = Path(path) if is_claimed else identify(path, weights)
    check_takes_weights(source, weights)
    return source
