"""Runs a cut graph in a session: once to read its variables and tables, and later as the reference for `verify`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from yobx._errors import ArgumentError, ConversionError
from yobx.tensorflow.analysis.graph_defs import assets_of, callees, node_name, reachable_functions
from yobx.tensorflow.internals import VariableDef
from yobx.tensorflow.safety.allowed_ops import Trust
from yobx.tensorflow.safety.graph_audit import GraphAudit
from yobx.tensorflow.safety.resource_limits import check_generated
from yobx.tensorflow.tf1.graph_cut import GraphCut
from yobx.tensorflow.tf1.nodes import VARIABLES
from yobx.tensorflow.tf1.stored_graph import StoredGraph
from yobx.tensorflow.translation.bindings import read_variable

_TABLES = ("HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2")
TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
#: The session runs that set a model up, by name. Each has the nodes to run, and a feed that maps tensors to the paths
#: of the model's own files.
_SetUpSteps: TypeAlias = dict[str, tuple[list[str], dict[str, Path]]]


class RestoredGraph:
    """A cut graph that has been audited and imported into a session, with its variables and tables restored."""

    def __init__(self, stored: StoredGraph, cut: GraphCut, trusts: Trust) -> None:
        needed = [node for node in cut.nodes.values() if node.name in cut.needed]
        resources = [node.name for node in needed if node.op in (*VARIABLES, *_TABLES) and stored.load_captured is None]
        filled = _tables_in_session(stored.session, needed)
        steps = _set_up_steps(stored, cut, [name for name in resources if name not in filled])
        set_up = cut.ancestors([root for roots, _ in steps.values() for root in roots])
        self.graph, arrays = cut.import_nodes(cut.needed | set_up)
        _audit(cut, steps, cut.needed | set_up, trusts)
        if steps:
            check_generated(self.graph)
        self.inputs, self.outputs = (list(map(self._tensor, names)) for names in (cut.inputs, cut.outputs))
        self._weights = {name: tf.Variable(arrays.pop(name), name=name) for name in list(arrays)}
        on_cpu = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        rewrites = on_cpu.graph_options.rewrite_options
        rewrites.remapping = rewrites.OFF  # It fuses a grouped convolution with its bias, and then cannot run that.
        self._session = tf.compat.v1.Session(graph=self.graph, config=on_cpu)
        for roots, paths in steps.values():
            feed = {tensor: os.fsencode(path) for tensor, path in paths.items() if node_name(tensor) in set_up}
            self._session.run(list(map(node_name, roots)), self._weight_feed() | feed)
        operation = self.graph.get_operation_by_name
        with self.graph.as_default():
            for name, (keys, values) in filled.items():
                handle = operation(name).outputs[0]
                self._session.run(tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values))
        #: Maps the op of each weight, variable and table to an eager variable or table with the same contents.
        self.values = {operation(name): [weight] for name, weight in self._weights.items()}
        self.values |= self._read_resources(list(map(operation, resources)))
        if stored.load_captured is not None:
            self._load_captured = stored.load_captured  # It holds the objects that own the tables.
            captured = zip(stored.captured, stored.load_captured(), strict=True)
            self.values |= {operation(name): [value] for name, value in captured if name in cut.needed}

    def run(self, arrays: Sequence[Any], seconds: float | None) -> list[Any]:
        """Runs the original graph on one array for each input. It raises `TimeoutError` after `seconds`."""
        feed = self._weight_feed() | {tensor.name: x for tensor, x in zip(self.inputs, arrays, strict=True)}
        options = tf.compat.v1.RunOptions(timeout_in_ms=round(1000 * (seconds or 0)))
        try:
            return self._session.run(self.outputs, feed, options)
        except tf.errors.DeadlineExceededError:
            raise TimeoutError(f"it was still running after {seconds:.0f} s") from None
        except ValueError as error:  # Python checks what is fed against the shape that is known for it.
            raise tf.errors.InvalidArgumentError(None, None, str(error)) from error

    def _tensor(self, name: str) -> tf.Tensor:
        try:
            return self.graph.get_tensor_by_name(name)
        except KeyError:
            raise ArgumentError(f"the graph has no tensor {name!r}: that node has no such result") from None

    def _weight_feed(self) -> dict[str, Any]:
        return {f"{name}:0": np.asarray(read_variable(x.handle, x.dtype)) for name, x in self._weights.items()}

    def _read_resources(self, resources: Sequence[tf.Operation]) -> dict[tf.Operation, list[Any]]:
        with self.graph.as_default():
            reads = list(map(_add_read_op, resources))
        try:
            contents = self._session.run(reads)
        except (tf.errors.FailedPreconditionError, tf.errors.AbortedError, tf.errors.NotFoundError) as error:
            empty = error.op.inputs[0].op if error.op is not None and error.op.inputs else resources[0]
            step = "keep its initialiser among the outputs of the freezing"
            if empty.type in VARIABLES:
                step = "freeze the graph with tf.compat.v1.graph_util.convert_variables_to_constants"
            raise ConversionError(
                f"the graph has no contents for its variable or table {empty.name!r}: convert the checkpoint's .meta"
                f" file or the SavedModel, or {step}"
            ) from error
        return {
            op: [
                tf.Variable(contents.pop(), name=op.name) if op.type in VARIABLES else _make_table(op, *contents.pop())
            ]
            for op in reversed(resources)
        }


def _tables_in_session(session: Any, nodes: Sequence[Any]) -> dict[str, Any]:
    """Returns the keys and values of each table that the session has filled. A table's shared name identifies it."""
    contents = {}
    for node in nodes if session is not None else ():
        if node.op == "HashTableV2" and "shared_name" in node.attr and (shared_name := node.attr["shared_name"].s):
            with suppress(KeyError, RuntimeError, tf.errors.OpError), session.graph.as_default():
                op = session.graph.get_operation_by_name(node.name)
                if op.type == node.op and op.get_attr("shared_name") == shared_name:
                    contents[node.name] = session.run(_add_read_op(op))
    return contents


def _audit(cut: GraphCut, steps: _SetUpSteps, imported: set[str], trusts: Trust) -> None:
    called = callees((node for node in cut.nodes.values() if node.name in imported), cut.functions)
    audit = GraphAudit(reachable_functions(called, cut.functions), trusts)
    audit.check_nodes({name: cut.nodes[name] for name in sorted(cut.needed)}, sorted(cut.needed), set(), "")
    for place, (roots, paths) in steps.items():
        audit.check_nodes(cut.nodes, roots, set(map(node_name, paths)), place)
    audit.finish()


def _set_up_steps(stored: StoredGraph, cut: GraphCut, resources: list[str]) -> _SetUpSteps:
    """Returns the runs that restore and initialise `resources`, which are the names of variables and tables."""
    if not resources:
        return {}
    meta_graph = stored.meta_graph
    wanted = set(resources)
    steps: _SetUpSteps = {}
    if stored.checkpoint is not None and (saver := meta_graph.saver_def).restore_op_name:
        steps["restore"] = [saver.restore_op_name], {saver.filename_tensor_name: stored.checkpoint}
    collections = meta_graph.collection_def
    roots = [name for key in ("saved_model_main_op", "legacy_init_op") for name in collections[key].node_list.value]
    roots += [info.name for info in meta_graph.signature_def["__saved_model_init_op"].outputs.values()]
    if not roots:
        roots = [
            node.name
            for node in cut.nodes.values()
            if node.op.startswith(TABLE_INITIALIZERS)
            and node_name(node.input[0]) in wanted
            and _is_immutable_table(cut, node.input[0])
        ]
    local = map(VariableDef.FromString, collections["local_variables"].bytes_list.value)
    roots += [variable.initializer_name for variable in local if node_name(variable.variable_name) in wanted]
    paths = {x.tensor_info.name: stored.assets / x.filename for x in assets_of(meta_graph)} if stored.assets else {}
    return steps | {"initialiser": (roots, paths)}


def _is_immutable_table(cut: GraphCut, table: str) -> bool:
    """Whether a table needs its initialiser. A mutable table is filled when the checkpoint is restored."""
    return cut.nodes[node_name(table)].op.startswith("HashTable")


def _add_read_op(op: tf.Operation) -> Any:
    """Adds an op that reads a variable or exports a table, and returns its result or results."""
    (handle,) = op.outputs
    if op.type == "VarHandleOp":
        return tf.raw_ops.ReadVariableOp(resource=handle, dtype=op.get_attr("dtype"))
    if op.type in VARIABLES:
        return tf.raw_ops.Identity(input=handle)
    export = tf.raw_ops.LookupTableExportV2 if op.type.endswith("V2") else tf.raw_ops.LookupTableExport
    return list(export(table_handle=handle, Tkeys=op.get_attr("key_dtype"), Tvalues=op.get_attr("value_dtype")))


def _make_table(op: tf.Operation, keys: np.ndarray, values: np.ndarray) -> tf.Tensor:
    dtypes = {name: op.get_attr(name) for name in ("key_dtype", "value_dtype")}
    handle = tf.raw_ops.AnonymousHashTable(**dtypes)
    keys, values = map(tf.constant, (keys, values), dtypes.values())
    tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
    return handle
