"""Locates an op for error messages and diagnoses: in the model's layers, loops and calls, and in the user's code."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import tensorflow as tf

from yobx.builder.provenance import Origin
from yobx.frontend.user_lines import YOBX_FOLDER, users_line
from yobx.tensorflow.analysis.nested_functions import CALLS

_PACKAGES = filter(None, map(find_spec, ("tensorflow", "keras")))  # A SavedModel converts without importing Keras.
FRAMEWORK_FOLDERS = tuple(str(Path(package.origin or "").parent) for package in _PACKAGES)
_NUMBERED_SCOPE = re.compile(r"(?<![^/])([^/]+)_\d+(?=/)")


@dataclass(frozen=True)
class Place:
    """One use of a function, which is identified by the chain of calls, loops and branches that leads to it."""

    #: The names of the layers to whose name scopes Keras appends a meaningless number, which `path` removes.
    numbered_layers: frozenset[str]
    prefix: str = ""
    #: The name of the enclosing loop or branch, which the names of the ops inside it begin with already.
    own_name: str = ""
    callers: tuple[tf.Operation, ...] = ()

    def path(self, op: tf.Operation) -> str:
        """Returns the op's name, preceded by the names of the layers, loops and branches that lead to it."""
        name = op.name.removeprefix(self.own_name)
        return self.prefix + (_NUMBERED_SCOPE.sub(self._layer_name, name) if self.numbered_layers else name)

    def _layer_name(self, scope: re.Match[str]) -> str:
        return scope[1] if scope[1] in self.numbered_layers else scope[0]

    def key(self, op: tf.Operation, index: int) -> Hashable:
        """Returns a key that identifies one result of an op in this use of its function. A path is not unique."""
        return self.callers, op, index

    def inside(self, op: tf.Operation) -> Place:
        """Returns the place of the functions that a call, loop or branch holds."""
        path, callers = self.path(op), (*self.callers, op)
        if op.type in CALLS:  # A call's own name, such as PartitionedCall_3, means nothing to the user.
            return replace(self, prefix=path[: path.rfind("/") + 1], own_name="", callers=callers)
        return replace(self, prefix=f"{path}/", own_name=f"{op.name}/", callers=callers)


def origin_of(op: tf.Operation, path: str) -> Origin:
    return Origin(op.type, path, partial(_source_line, op))


def _source_line(op: tf.Operation) -> str | None:
    """Returns the innermost line outside the frameworks that was running when the op was traced."""
    frames = ((frame.filename, frame.lineno) for frame in reversed(list(op.traceback or ())))
    return users_line(takewhile(lambda frame: not frame[0].startswith(YOBX_FOLDER), frames), FRAMEWORK_FOLDERS)
