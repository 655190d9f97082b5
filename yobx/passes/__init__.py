"""Rewrites from ONNX to ONNX. Each reads only the graph, and leaves alone the nodes that it does not know."""

from __future__ import annotations

from collections.abc import Callable, Collection

from yobx._errors import ArgumentError, ConversionError
from yobx.builder import editor
from yobx.builder.graph_builder import GraphBuilder
from yobx.passes.attention import fuse_attention
from yobx.passes.casts import cancel_casts
from yobx.passes.duplicates import merge_duplicates
from yobx.passes.guards import guard_nodes
from yobx.passes.kernel_dtypes import bridge_kernel_dtypes
from yobx.passes.layout import sink_transposes
from yobx.passes.opsets import retarget
from yobx.passes.recurrent import fuse_recurrent_loops
from yobx.passes.reshapes import simplify_reshapes
from yobx.passes.sigmoids import sharpen_sigmoids
from yobx.passes.strings import move_strings

#: In the order in which they run. The file is right without any of them.
OPTIONAL_PASSES: dict[str, Callable[[GraphBuilder], None]] = {
    "recurrent": fuse_recurrent_loops,
    "casts": cancel_casts,
    "layout": sink_transposes,
    "reshapes": simplify_reshapes,
    "duplicates": merge_duplicates,
    "attention": fuse_attention,
}
#: These write operators that the converters' opset lacks, so they wait until the graph has its own.
_LATE = ("attention",)


def check_pass_names(names: Collection[str]) -> None:
    for name in names:
        if name not in OPTIONAL_PASSES:
            raise ArgumentError(f"there is no pass called {name!r}; the passes are {', '.join(OPTIONAL_PASSES)}")


def run_passes(g: GraphBuilder, opset: int, skip: Collection[str] = ()) -> None:
    """Optimises the graph, then fits it to `opset` and to onnxruntime's kernels."""
    check_pass_names(skip)
    steps = {name: run for name, run in OPTIONAL_PASSES.items() if name not in (*skip, *_LATE)}
    steps |= {
        "sigmoids": sharpen_sigmoids,
        "strings": move_strings,
        "opset": lambda g: retarget(g, opset),
        **{name: OPTIONAL_PASSES[name] for name in _LATE if name not in skip},
        "kernel_dtypes": bridge_kernel_dtypes,
        "guards": guard_nodes,
    }
    for name, run in steps.items():
        try:
            editor.remove_dead_nodes(g)
            run(g)
        except Exception as error:
            if isinstance(error, ConversionError) and name not in OPTIONAL_PASSES:
                raise
            advice = f'; skip_passes=["{name}"] or --skip-pass {name} leaves it out' if name in OPTIONAL_PASSES else ""
            raise ConversionError(f"the pass {name!r} failed ({error!r}), which is a bug in yobx{advice}") from error
