"""Where an op stands: in which layers, loops and calls, and in the user's code."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import keras
import tensorflow as tf

from yobx._walking import YOBX_FOLDER, users_line
from yobx.builder.provenance import Origin
from yobx.tensorflow.nesting import CALLS

FRAMEWORK_FOLDERS = (str(Path(tf.__file__).parent), str(Path(keras.__file__).parent))
_NUMBERED_SCOPE = re.compile(r"(?<![^/])([^/]+)_\d+(?=/)")


@dataclass(frozen=True)
class Place:
    """One use of a function."""

    #: The layers whose scopes are their names and a number that means nothing.
    numbered_layers: frozenset[str]
    prefix: str = ""
    #: What the names in a loop or a branch begin with already.
    own_name: str = ""
    callers: tuple[tf.Operation, ...] = ()

    def path(self, op: tf.Operation) -> str:
        """The op's name, after those of the layers, loops and branches that lead to it."""
        name = op.name.removeprefix(self.own_name)
        return self.prefix + (_NUMBERED_SCOPE.sub(self._layer_name, name) if self.numbered_layers else name)

    def _layer_name(self, scope: re.Match[str]) -> str:
        return scope[1] if scope[1] in self.numbered_layers else scope[0]

    def key(self, op: tf.Operation, index: int) -> Hashable:
        """Tells this result from every other, which its path does not."""
        return self.callers, op, index

    def inside(self, op: tf.Operation) -> Place:
        path, callers = self.path(op), (*self.callers, op)
        if op.type in CALLS:  # A call's own name says nothing.
            return replace(self, prefix=path[: path.rfind("/") + 1], own_name="", callers=callers)
        return replace(self, prefix=f"{path}/", own_name=f"{op.name}/", callers=callers)


def origin_of(op: tf.Operation, path: str) -> Origin:
    return Origin(op.type, path, partial(_line, op))


def _line(op: tf.Operation) -> str | None:
    """The innermost line outside the frameworks that ran while the op was traced."""
    frames = ((frame.filename, frame.lineno) for frame in reversed(list(op.traceback or ())))
    return users_line(takewhile(lambda frame: not frame[0].startswith(YOBX_FOLDER), frames), FRAMEWORK_FOLDERS)
