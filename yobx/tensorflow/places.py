"""Where an op stands: in which layers, loops and calls, and in the user's code."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

import keras
import tensorflow as tf

from yobx._walking import YOBX_FOLDER, users_line
from yobx.builder.provenance import Origin
from yobx.tensorflow.nesting import CALLS

FRAMEWORK_FOLDERS = (str(Path(tf.__file__).parent), str(Path(keras.__file__).parent))


@dataclass(frozen=True)
class Place:
    """One use of a function."""

    prefix: str = ""
    #: What the names in a loop or a branch begin with already.
    own_name: str = ""
    callers: tuple[tf.Operation, ...] = ()

    def path(self, op: tf.Operation) -> str:
        """The op's name, after those of the layers, loops and branches that lead to it."""
        return self.prefix + op.name.removeprefix(self.own_name)

    def key(self, op: tf.Operation, index: int) -> Hashable:
        """Tells this result from every other, which its path does not."""
        return self.callers, op, index

    def inside(self, op: tf.Operation) -> Place:
        path, callers = self.path(op), (*self.callers, op)
        if op.type in CALLS:  # A call's own name says nothing.
            return Place(path[: path.rfind("/") + 1], "", callers)
        return Place(f"{path}/", f"{op.name}/", callers)


def origin_of(op: tf.Operation, path: str) -> Origin:
    return Origin(op.type, path, partial(_line, op))


def _line(op: tf.Operation) -> str | None:
    """The innermost line outside the frameworks that ran while the op was traced."""
    frames = ((frame.filename, frame.lineno) for frame in reversed(list(op.traceback or ())))
    return users_line(takewhile(lambda frame: not frame[0].startswith(YOBX_FOLDER), frames), FRAMEWORK_FOLDERS)
