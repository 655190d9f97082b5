"""Makes a target for a runtime from a table of what the runtime has. Its files are `portable`, fitted to that table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from yobx._errors import Refusal, UnsupportedOpsError
from yobx.builder import editor
from yobx.builder.dtypes import dtype_name
from yobx.builder.export import ExportedModel
from yobx.builder.facts import PROBE, Node
from yobx.builder.graph_builder import GraphBuilder
from yobx.output.model_writer import save_model, temporary_model
from yobx.parity.engines.engine import STAND_IN, Engine, RunError
from yobx.parity.graph_cuts import first_unloadable_node
from yobx.passes.opset.refusals import refusal
from yobx.passes.opset.retarget import OLDEST_OPSET
from yobx.passes.runner import Pass, TargetPasses
from yobx.targets.misread.tripwires import add_tripwires_and_warn
from yobx.targets.onnxruntime.integer_kernels import guard_integer_kernels
from yobx.targets.portable import PORTABLE
from yobx.targets.target import Target
from yobx.targets.unpairing import KeepsPair, unpair

#: Returns what the runtime does not do for this node, as in "has no Pad in the mode 'wrap'", or None if the node fits.
Limit = Callable[[GraphBuilder, Node], str | None]
#: A rewrite may add nodes that need another. This bounds the depth of that.
_MAX_ROUNDS = 4
ADVICE = "Change or cut off those layers, or choose another target: `yobx inspect` says which ones the model fits."


@dataclass(frozen=True, kw_only=True)
class RuntimeTable:
    """What a runtime runs correctly. The keys of the mappings are operators, as in `Node.kind`."""

    #: The runtime's name in messages.
    title: str
    newest_opset: int
    operators: Collection[str]
    #: The names of the dtypes that its values may have.
    dtypes: Collection[str]
    #: Rules for the operators that it lacks or gets wrong. They see the optimised graph in the converters' opset, and
    #: run again on the nodes that they add.
    rewrites: Mapping[str, editor.Rule] = field(default_factory=dict)
    #: The same for the graph in the file's own opset.
    late_rewrites: Mapping[str, editor.Rule] = field(default_factory=dict)
    #: Passes for what a rule cannot do node by node. They run once, as soon as the graph is in the file's own opset.
    passes: Sequence[Pass] = ()
    limits: Mapping[str, Limit] = field(default_factory=dict)
    #: Limits that hold for every operator.
    general_limits: Sequence[Limit] = ()
    #: Which pairs of QuantizeLinear and DequantizeLinear it gets. The others become arithmetic.
    keeps_pair: KeepsPair | None = None
    #: For the name of an optimisation, the function that runs in its place, or None to leave it out.
    replacements: Mapping[str, Callable[[GraphBuilder], None] | None] = field(default_factory=dict)

    def obstacle(self, g: GraphBuilder, node: Node) -> str | None:
        """Returns why the runtime cannot run a node, or None if it can."""
        if node.kind not in self.operators:
            return f"{self.title} has no {node.op_type}"
        for name in filter(None, (*node.operands, *node.results)):
            if (dtype := editor.fact(g, name).dtype) is not None and dtype_name(dtype) not in self.dtypes:
                return f"{self.title} has no {dtype_name(dtype)} values"
        limits = filter(None, (*self.general_limits, self.limits.get(node.kind)))
        reason = next(filter(None, (limit(g, node) for limit in limits)), None)
        return reason and f"{self.title} {reason}"


def fitted_target(name: str, table: RuntimeTable, engine: Engine | None = None) -> Target:
    """`engine` runs files in the runtime, where that is installed. Without it, onnxruntime checks them."""
    return replace(
        PORTABLE,
        name=name,
        opsets=lambda: range(OLDEST_OPSET, table.newest_opset + 1),
        newest_common_opset=None,
        workarounds=partial(_workarounds, table),
        check_load=partial(_check_load, table, engine),
        engine=engine or STAND_IN,
        find_misfits=partial(_misfits, table),
        find_obstacles=partial(_obstacles, table),
    )


def _workarounds(table: RuntimeTable, opset: int) -> TargetPasses:
    # The runtime's own rules mend its faults, and onnxruntime's integer kernels are not its own.
    portable = PORTABLE.without_passes(add_tripwires_and_warn, guard_integer_kernels).workarounds(opset)
    return replace(
        portable,
        replacements={**portable.replacements, **table.replacements},
        before_optimization=[
            Pass("unpairing", partial(unpair, table.keeps_pair), corrects_kernel=True),
            *portable.before_optimization,
        ],
        after_optimization=[*portable.after_optimization, Pass("fitting", partial(_rewrite, table.rewrites), True)],
        last=[
            *table.passes,
            *portable.last,
            Pass("fitting", partial(_rewrite, table.late_rewrites), required=True),
            Pass("runtime_limits", partial(_refuse_what_does_not_fit, table), required=True),
        ],
    )


def _rewrite(rules: Mapping[str, editor.Rule], g: GraphBuilder) -> None:
    for _ in range(_MAX_ROUNDS):
        if not _rewrite_once(rules, g):
            return
        editor.remove_dead_nodes(g)


def _rewrite_once(rules: Mapping[str, editor.Rule], g: GraphBuilder) -> list[Node]:
    """Returns the nodes that were replaced."""
    rewritten: list[Node] = []
    editor.sweep_by_kind(rules, g, rewritten.append)
    return rewritten


def _refuse_what_does_not_fit(table: RuntimeTable, g: GraphBuilder) -> None:
    if refusals := _obstacles(table, g):
        raise UnsupportedOpsError(refusals, ADVICE)


def _misfits(table: RuntimeTable, g: GraphBuilder) -> list[Refusal]:
    editor.remove_dead_nodes(g)
    obstacles = _obstacles(table, g)
    known = {obstacle.path for obstacle in obstacles}
    reason = f"{table.title} may fail on it or get it wrong"
    rewritten = (refusal(node, reason) for node in _rewrite_once({**table.late_rewrites, **table.rewrites}, g))
    return [*obstacles, *(entry for entry in rewritten if entry.path not in known)]


def _obstacles(table: RuntimeTable, g: GraphBuilder) -> list[Refusal]:
    nodes = [(part, node) for part, node in editor.walk(g) if not editor.is_output(node) and node.kind != PROBE]
    # A node that only computes a weight is not written.
    written = [(part, node) for part, node in nodes if not editor.fact(part, node.results[0]).is_constant]
    refusals = [refusal(node, reason) for part, node in written if (reason := table.obstacle(part, node))]
    return list(dict.fromkeys(refusals)) or _unfit_ports(table, g)


def _unfit_ports(table: RuntimeTable, g: GraphBuilder) -> list[Refusal]:
    """Finds a dtype that no node shows: that of an input which is unused or passed on, or of a constant output."""
    ports = [("Input", name, editor.fact(g, name)) for name in editor.inputs(g)]
    ports += [("Output", name, fact) for fact, name in g.graph_state.outputs.items()]
    return [
        Refusal(kind, name, f"{table.title} has no {dtype_name(fact.dtype)} values")
        for kind, name, fact in ports
        if fact.dtype is not None and dtype_name(fact.dtype) not in table.dtypes
    ]


def _check_load(table: RuntimeTable, engine: Engine | None, model: ExportedModel) -> list[str]:
    warnings = PORTABLE.check_load(model)
    if engine is None or not engine.is_installed:
        remedy = "" if engine is None else f" The extra [{engine.name}] installs it."
        return [*warnings, f"The file was held to the limits of {table.title}, but not run in it.{remedy}"]
    with temporary_model() as path:
        save_model(model, path)
        try:
            engine.open_file(path)
        except RunError as error:
            node, reason = first_unloadable_node(model, engine), f"{engine} cannot load it: {error}"
            place = (node.op_type, node.name) if node is not None else ("The graph", "its inputs or outputs")
            raise UnsupportedOpsError([Refusal(*place, reason)], ADVICE) from error
    return warnings
