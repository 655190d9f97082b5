"""What happens when a node is added to a graph. Start at `add_node`.

The operands and attributes are checked against the operator's schema, and the types of the results are inferred. No
node is inserted if an earlier node has the same results, or if the result folds to an operand or a small constant.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from yobx._errors import ArgumentError
from yobx.builder import constant_folds
from yobx.builder.dtypes import INT64, as_array
from yobx.builder.facts import Call, Fact, Node
from yobx.builder.graph_state import GraphOwner, GraphState, ModelState
from yobx.builder.operands import fingerprint, ir_attribute, normalised_attributes, typed_operands
from yobx.builder.schemas import RANDOM, find_schema
from yobx.builder.shape_inference import ValueType, infer
from yobx.builder.symbols import Sizes
from yobx.builder.value_table import Values
from yobx.builder.variables import variable_of_result

#: The version of "ai.onnx.ml" that a model gets unless one was set. Any other new domain gets version 1.
_ML_OPSET = 3


def add_node(
    graph: GraphState,
    op_type: str,
    inputs: Sequence[Any],
    outputs: int | Sequence[str] | None,
    domain: str,
    node_name: str | None,
    attributes: dict[str, Any],
) -> list[str]:
    """Adds a node as `GraphBuilderProtocol.make_node` describes, and returns the names of all its results."""
    values = graph.model.values
    if isinstance(outputs, str):
        outputs = [outputs]
    names = list(outputs) if isinstance(outputs, Sequence) else []
    count = outputs if isinstance(outputs, int) else len(names)
    operands = [_operand(values, given) for given in inputs]
    call = _make_call(graph.model, op_type, "" if domain == "ai.onnx" else domain, operands, attributes, count)
    facts = resolve_call(graph, call, names, node_name)
    for name, fact in zip(names, facts, strict=False):
        if name and name != fact.name:  # The node folded away, and the caller's name must stay valid.
            values.alias(name, fact)
    return names or [fact.name for fact in facts]


def add_identity(graph: GraphState, operand: Fact, name_prefix: str) -> Fact:
    """Adds an Identity node that is neither folded nor reused, and returns its result."""
    call = _make_call(graph.model, "Identity", "", [operand], {}, 1)
    name = graph.model.values.names.unique(name_prefix)
    (result,) = _insert_node(graph, call, [(operand.dtype, operand.shape)], [name], None)
    return result


def resolve_call(
    graph: GraphState, call: Call, names: list[str], node_name: str | None, existing: Node | None = None
) -> list[Fact]:
    """Returns the results of a call, and inserts a node only if they cannot be reused or folded.

    `names` and `node_name` are for the results and the node, if one is inserted. A pass that folds a node again gives
    it as `existing`, and that node then serves in place of a new one.
    """
    reusable, values = graph.reusable_results, graph.model.values
    key = _reuse_key(call)
    if key in reusable:
        return reusable[key]
    facts = [values[name] for name in existing.results] if existing is not None else []
    types = [(fact.dtype, fact.shape) for fact in facts] or infer(call)
    if existing is None and (bounds := constant_folds.split_as_slices(call, types)):
        return [_add_slice(graph, call.fact(0), start, end, node_name) for start, end in bounds]
    folded = _fold(values, call, types[0]) if call.count == 1 and not call.domain else None
    if isinstance(folded, Fact):
        return [folded]
    # Different nodes that compute the same symbolic sizes are interchangeable too.
    sizes_key = (types[0], folded) if isinstance(folded, tuple) else None
    if sizes_key in reusable:
        return reusable[sizes_key]
    facts = facts or _insert_node(graph, call, types, names, node_name)
    if isinstance(folded, tuple):
        facts[0].symbolic = folded
        reusable[sizes_key] = facts
    elif folded is not None:
        facts[0].deferred, facts[0].variable = folded, variable_of_result(call)
    if key is not None:
        reusable[key] = facts
    return facts


def _operand(values: Values, given: Any) -> Any:
    """Returns the fact for a name, None for "", and a Python or NumPy literal unchanged."""
    if not isinstance(given, str):
        return given
    return values[given] if given else None


def _make_call(
    model: ModelState, op_type: str, domain: str, operands: list[Any], attributes: dict[str, Any], count: int
) -> Call:
    """Checks the operands and attributes against the schema. A `count` of 0 asks for the default number of results."""
    version = model.opsets.setdefault(domain, _ML_OPSET if domain == "ai.onnx.ml" else 1)
    schema = find_schema(op_type, domain, version)
    if schema is None and not domain:
        raise ArgumentError(f"ONNX has no operator {op_type!r} in opset {version}")
    while operands and operands[-1] is None:
        operands.pop()
    inputs = typed_operands(op_type, schema, operands, model.values.constant)
    settings = normalised_attributes(op_type, schema, attributes)
    call = Call(op_type, domain, inputs, settings, count, schema, model.values.symbols, model.marks)
    call.count = count or _default_result_count(call)
    return call


def _default_result_count(call: Call) -> int:
    if call.domain or call.schema is None:
        return 1
    if call.op_type == "Split":
        given_lengths = call.fact(1).size if call.has(1) else None
        return call.attributes.get("num_outputs") or given_lengths or 1
    body = call.attributes.get("then_branch", call.attributes.get("body"))
    if body is not None:
        count = len(body.graph_state.outputs)
        return count - 1 if call.op_type == "Loop" else count  # The first output of a Loop's body is its condition.
    return max(call.schema.definition.min_output, 1)


def _reuse_key(call: Call) -> Hashable:
    """Returns a key that is equal for calls with equal results, or None for a random or unknown operator."""
    if call.schema is None or call.op_type in RANDOM:
        return None
    settings = tuple((name, fingerprint(value)) for name, value in call.attributes.items())
    return call.op_type, call.count, tuple(call.inputs), settings, call.marks


def _add_slice(graph: GraphState, vector: Fact, start: int, end: int, node_name: str | None) -> Fact:
    call = _make_call(graph.model, "Slice", "", [vector, [start], [end]], {}, 1)
    return resolve_call(graph, call, [], node_name)[0]


def _fold(values: Values, call: Call, result: ValueType) -> Fact | Sizes | Callable[[], np.ndarray] | None:
    """Returns what is known of the call's only result, or None if nothing is.

    A `Fact` is a value that equals the result, so no node is needed. A tuple holds the result's elements as symbolic
    sizes. A function computes the result, which is a large constant.
    """
    if call.op_type == "Constant":
        return values.constant(as_array(next(iter(call.attributes.values()))))
    if (operand := constant_folds.unchanged_operand(call, result)) is not None:
        return operand
    constant = constant_folds.constant_result(call, result)
    if constant is not None:
        return values.constant(constant, variable_of_result(call)) if isinstance(constant, np.ndarray) else constant
    elements = constant_folds.symbolic_result(call, result)
    if elements is None or any(isinstance(element, str) for element in elements):
        return elements
    dtype, shape = result
    return values.constant(np.array(elements, dtype or INT64).reshape([int(size) for size in shape or ()]))


def _insert_node(
    graph: GraphState, call: Call, types: list[ValueType], names: list[str], given_name: str | None
) -> list[Fact]:
    """Creates the node at the graph's insertion point, and returns its results. Missing names are generated."""
    model, origin = graph.model, graph.model.origin
    node_name = model.node_names.unique(given_name or (origin.path if origin else call.op_type))
    facts = []
    for name, (dtype, shape) in zip(names or [""] * call.count, types, strict=True):
        facts.append(model.values.define(name or model.values.names.unique(node_name), dtype, shape))
        facts[-1].has_generated_name = not name
    attributes = [
        ir.AttrGraph(key, value.graph_state.ir_graph)
        if isinstance(value, GraphOwner)
        else ir_attribute(key, value, call.schema)
        for key, value in call.attributes.items()
    ]
    inputs = [fact.value if fact else None for fact in call.inputs]
    node = Node(call.domain, call.op_type, inputs, attributes, outputs=[fact.value for fact in facts], name=node_name)
    node.kind = f"{call.domain}::{call.op_type}" if call.domain else call.op_type
    node.origin = origin
    node.marks = call.marks
    node.given_name = given_name
    node.settings = call.attributes
    node.bodies = [value for value in call.attributes.values() if isinstance(value, GraphOwner)]
    model.is_pruned = False
    if graph.insertion_point is None:
        graph.ir_graph.append(node)
    else:
        graph.ir_graph.insert_before(graph.insertion_point, node)
    return facts
