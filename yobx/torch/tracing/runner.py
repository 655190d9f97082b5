"""Runs a module or an exported program without changing it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.overrides import TorchFunctionMode

from yobx._text import brief
from yobx._timeouts import interrupting_after
from yobx.frontend.runs import SourceError, SourceTimeout
from yobx.torch.analysis.graphs import dependencies_of
from yobx.torch.analysis.squeezes import squeezed_axes
from yobx.torch.analysis.tensors import as_array
from yobx.torch.internals.pytree import tree_leaves
from yobx.torch.tracing.arguments import Arguments
from yobx.torch.tracing.library_branches import with_stable_ties
from yobx.torch.tracing.module_attributes import restoring_attributes
from yobx.torch.tracing.threads import pytorch_lock
from yobx.torch.tracing.transformer_inference import hiding_function_modes

Tensors = dict[str, torch.Tensor]
#: torchvision's ops that take images, and regions as rows (image, x1, y1, x2, y2).
REGION_OPS = "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"
_LONGEST_REGION = 1024
_UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}


def weights_of(source: torch.nn.Module | ExportedProgram) -> Tensors:
    """Returns the source's parameters, buffers and constants, by their full names."""
    if isinstance(source, ExportedProgram):
        return {name: x for name, x in {**source.state_dict, **source.constants}.items() if isinstance(x, torch.Tensor)}
    return dict([*source.named_parameters(remove_duplicate=False), *source.named_buffers(remove_duplicate=False)])


def run_module(module: torch.nn.Module, arguments: Arguments, values: Sequence[Any], copies: Tensors) -> list[Any]:
    """Calls the module with `values` as the leaves of its arguments. Returns the leaves of its results, except None.

    The tensors in `copies` replace the module's own of the same names. Afterwards `copies` holds their new values.
    """
    # `functional_call` takes only one of the names of a tied tensor.
    own = weights_of(module)
    first = {id(own[name]): name for name in reversed(copies)}
    given = {name: copies[name] for name in first.values()}
    with restoring_attributes(module):
        results = torch.func.functional_call(module, given, *arguments.for_module(values))
    copies.update({name: given[first[id(own[name])]] for name in copies})
    return [y for y in tree_leaves(arguments.plain_results(results)) if y is not None]


def has_hidden_state(module: torch.nn.Module, arguments: Arguments, written: Sequence[str]) -> bool:
    """Whether a second call gives other results than the first, though the tensors named in `written` are reset."""
    own = weights_of(module)
    calls = []
    with suppress(SourceError), running_source(), restoring_attributes(module):
        for _ in range(2):
            torch.default_generator.manual_seed(0)
            values = [x.value.clone() if torch.is_tensor(x.value) else x.value for x in arguments.leaves]
            copies = {name: own[name].detach().clone() for name in written}
            results = torch.func.functional_call(module, copies, *arguments.for_module(values), tie_weights=False)
            calls.append(
                [as_array(y).tobytes() for y in tree_leaves(arguments.plain_results(results)) if y is not None]
            )
    return len(calls) == 2 and calls[0] != calls[1]


def run_program(
    program: ExportedProgram, values: Sequence[Any], copies: Tensors, replaced: Mapping[Node, GraphModule] | None = None
) -> list[Any]:
    """Runs an exported program. `values`, `copies` and the result are as for `run_module`.

    With `replaced`, it runs what is converted: only the nodes that the outputs need, and in place of each node in
    `replaced` the graph of its decomposition.
    """
    inputs = graph_inputs(program, values, copies)
    graph = program.graph_module
    interpreter = Interpreter(graph) if replaced is None else _AsConverted(graph, replaced)
    results = interpreter.run(*inputs)
    pairs = list(zip(program.graph_signature.output_specs, results, strict=True))
    copies.update(
        {spec.target: y for spec, y in pairs if spec.target in copies and spec.kind.name != "USER_INPUT_MUTATION"}
    )
    return [y for spec, y in pairs if spec.kind.name in ("USER_OUTPUT", "LOSS_OUTPUT") and y is not None]


def graph_inputs(program: ExportedProgram, values: Sequence[Any], copies: Tensors) -> list[Any]:
    """Returns a value for each placeholder: the next of `values`, a tensor of `copies`, or the program's own weight."""
    tensors = weights_of(program) | copies
    given = iter(values)
    specs = program.graph_signature.input_specs
    return [next(given) if spec.kind.name == "USER_INPUT" else tensors.get(spec.target or "") for spec in specs]


class ResultCountChanged(Exception):
    """An op such as `split` gave another number of results than it did in the trace."""


class RankChanged(Exception):
    """A `squeeze` gave another rank than it did in the trace, so these inputs belong to another trace."""


class _AsConverted(Interpreter):
    """Runs a graph as it is converted: with decompositions, and without the nodes that no output needs."""

    def __init__(self, module: GraphModule, replaced: Mapping[Node, GraphModule], is_main: bool = True) -> None:
        super().__init__(module)
        self._is_main = is_main
        self._replaced, self._needed = replaced, dependencies_of([module.graph.output_node()])

    def run_node(self, n: Node) -> Any:
        if n in self._replaced:
            operands = (self.env[x] for x in n.all_input_nodes)
            return _AsConverted(self._replaced[n], self._replaced, is_main=False).run(*operands)
        result = super().run_node(n) if n in self._needed or n.op == "placeholder" else None
        if n.op == "call_function" and isinstance(result, list) and len(result) != len(n.meta.get("val") or result):
            raise ResultCountChanged(n.name)
        if self._is_main and result is not None and squeezed_axes(n) and result.ndim != n.meta["val"].ndim:
            raise RankChanged(n.name)
        return result


def _check_regions(x: torch.Tensor, rois: torch.Tensor, scale: float) -> None:
    """Rejects the regions for which torchvision would read outside the batch, or take too much memory."""
    if not ((rois[:, 0] > -1) & (rois[:, 0] < len(x))).all() or (len(rois) and not x.shape[2:].numel()):
        raise ValueError("each region must name an image of the batch")
    if not ((rois[:, 3:] - rois[:, 1:3]).abs() * scale <= max(_LONGEST_REGION, *x.shape[2:]) * 2).all():
        raise ValueError("a region is not finite, or far larger than its image")


class _SafeKernels(TorchFunctionMode):
    """Rejects the generated offsets and regions that would crash a kernel, and fills `empty` with zeros."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "embedding_bag" in getattr(func, "__name__", ""):
            offsets = args[2] if len(args) > 2 else (kwargs or {}).get("offsets")
            if offsets is not None and (not offsets.numel() or (offsets.diff() < 0).any()):
                raise ValueError("the offsets of embedding_bag must not be empty, and must not decrease")
        if getattr(func, "__name__", "").partition(".")[0] in REGION_OPS and len(args) > 2:
            _check_regions(*args[:3])
        result = func(*args, **(kwargs or {}))
        return result.zero_() if getattr(func, "__name__", "").partition(".")[0] in _UNINITIALISED else result


@contextmanager
def running_source(seconds: float | None = None) -> Iterator[None]:
    """Sets PyTorch up for a run of the source: eager, without gradients, and with a time limit of `seconds`.

    It restores the random generator afterwards, and turns an error into `SourceError`, or `SourceTimeout`.
    """
    try:
        with (
            pytorch_lock(),
            interrupting_after(seconds),
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            torch.compiler.set_stance("force_eager"),
            _SafeKernels(),
            hiding_function_modes(),
            with_stable_ties(),
        ):
            yield
    except TimeoutError as error:
        raise SourceTimeout(str(error)) from None
    except SourceError:
        raise
    except Exception as error:
        raise SourceError(brief(str(error).split("\n\nWhile executing")[0] or error)) from error
