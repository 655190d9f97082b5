"""`StoredGraph`, the common form of the models that can be cut."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf


@dataclass(frozen=True)
class StoredGraph:
    """A GraphDef, with the MetaGraphDef, the checkpoint's prefix and the folder of assets that were saved with it."""

    graph_def: Any
    meta_graph: Any = field(default_factory=tf.compat.v1.MetaGraphDef)
    checkpoint: Path | None = None
    assets: Path | None = None
    #: For a GraphDef in memory, the script's default session, which may have filled the graph's tables.
    session: Any = None
    #: These map the keys of a SavedModel's signature to tensors.
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    #: Further names for tensors.
    aliases: Mapping[str, str] = field(default_factory=dict)
    #: For an inlined function of TensorFlow 2: the placeholders for what it captures, and a function that loads the
    #: variable, the table's handle or the constant for each.
    captured: Sequence[str] = ()
    load_captured: Callable[[], Sequence[Any]] | None = None
