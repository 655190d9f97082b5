"""What a pass is, and how a list of passes runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from yobx._errors import ConversionError
from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder


@dataclass(frozen=True)
class Pass:
    name: str
    #: Rewrites the graph in place, subgraphs included. It leaves alone the nodes that it does not know.
    run: Callable[[GraphBuilder], None]
    #: Whether the file needs the pass in order to load or to be right. Users can skip the others by name.
    required: bool = False
    #: Whether the pass changes what a runtime computes for a node. `yobx optimize` keeps a file's results as they are,
    #: so it leaves such a pass out.
    corrects_kernel: bool = False
    #: The pass runs only if the file's opset is at least this one.
    min_opset: int = 0


@dataclass(frozen=True)
class TargetPasses:
    """The passes that a target adds, by their place in `pass_list`."""

    #: These see the nodes as converters wrote them, marks included. The optimisations then clean up after them.
    before_optimization: Sequence[Pass] = ()
    #: These see the optimised graph, which is still in the converters' opset.
    after_optimization: Sequence[Pass] = ()
    #: These see the graph in the file's own opset.
    last: Sequence[Pass] = ()
    #: For the name of an optimisation, the function that runs in its place, or None to leave it out.
    replacements: Mapping[str, Callable[[GraphBuilder], None] | None] = field(default_factory=dict)


def run_passes(g: GraphBuilder, passes: Iterable[Pass]) -> None:
    """Runs the passes in order, and removes the dead nodes before each."""
    for current in passes:
        try:
            editor.remove_dead_nodes(g)
            current.run(g)
        except Exception as error:
            if isinstance(error, ConversionError) and current.required:  # The pass refuses the model.
                raise
            name = current.name
            advice = "" if current.required else f'; skip_passes=["{name}"] or --skip-pass {name} leaves it out'
            raise ConversionError(f"the pass {name!r} failed ({error!r}), which is a bug in yobx{advice}") from error
