"""Traces with less work than `tf.function` does. Tracing takes about half of a conversion's time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any, NoReturn
from unittest.mock import patch

import tensorflow as tf

from yobx.frontend.user_lines import YOBX_FOLDER
from yobx.tensorflow.analysis.op_paths import FRAMEWORK_FOLDERS
from yobx.tensorflow.internals import GraphFunction, all_layers, leave_ops_unordered, tf_stack

_READS = frozenset({"ReadVariableOp", "ResourceGather"})


def has_only_stock_layers(model: Any) -> bool:
    """Whether all layers are built and are Keras 3's own. Tracing the model then has no effect outside the graph."""
    return all(
        layer.built and type(layer).__module__.startswith("keras.src.") and type(layer).__name__ != "Lambda"
        for layer in all_layers(model)
    )


def trace_to_graph(call: Callable[..., Any], arguments: Sequence[Any]) -> GraphFunction:
    """Traces a function that needs no AutoGraph. It raises if the function creates a variable."""
    with tf.variable_creator_scope(_refuse_variable):
        return GraphFunction(ordering_only_effects(call), arguments)


def ordering_only_effects(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function, so that its trace gets control dependencies only if it does more than read variables."""

    def traced(*given: Any) -> Any:
        results = call(*given)
        graph = tf.compat.v1.get_default_graph()
        op_types = {op.type for op in graph.get_operations()} - _READS
        if not any(graph.op_def_for_type(op_type).is_stateful for op_type in op_types):
            leave_ops_unordered(graph)
        return results

    return traced


def _refuse_variable(create: Callable[..., Any], **options: Any) -> NoReturn:
    raise ValueError("only a tf.function can create a variable while it is traced")


@contextmanager
def sharing_stack_traces() -> Iterator[None]:
    """Gives one stack trace to all ops that the same lines of the user's code create. yobx reads only those lines."""
    extract_stack = tf_stack.extract_stack
    traces: dict[Hashable, Any] = {}

    def shared_trace(stacklevel: int = 1) -> Any:
        key = _calls_outside_frameworks(inspect.currentframe())
        if key not in traces:
            traces[key] = extract_stack(stacklevel + 1)
        return traces[key]

    with patch.object(tf_stack, "extract_stack", shared_trace):
        yield


def _calls_outside_frameworks(own_frame: FrameType | None) -> Hashable:
    """Returns the file and line of each caller outside TensorFlow and Keras, up to the nearest frame of yobx."""
    calls = []
    frame = own_frame and own_frame.f_back
    while frame is not None:
        file = frame.f_code.co_filename
        if not _is_framework_file(file):
            calls.append((file, frame.f_lineno))
            if file.startswith(YOBX_FOLDER):
                break
        frame = frame.f_back
    return tuple(calls)


@cache
def _is_framework_file(file: str) -> bool:
    return file.startswith(FRAMEWORK_FOLDERS)
