"""Runs a module or an exported program without changing it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from yobx._text import brief
from yobx._timing import interrupting_after
from yobx.parity.reference import SourceError, SourceTimeout
from yobx.torch.arguments import Arguments
from yobx.torch.attributes import restoring
from yobx.torch.graphs import needed_by
from yobx.torch.inference import modes_hidden
from yobx.torch.tensors import as_array
from yobx.torch.threads import exclusively

Tensors = dict[str, torch.Tensor]
_UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}


def weights_of(source: torch.nn.Module | ExportedProgram) -> Tensors:
    """Parameters, buffers and constants, by their full names."""
    if isinstance(source, ExportedProgram):
        return {name: x for name, x in {**source.state_dict, **source.constants}.items() if isinstance(x, torch.Tensor)}
    return dict([*source.named_parameters(remove_duplicate=False), *source.named_buffers(remove_duplicate=False)])


def run_module(module: torch.nn.Module, arguments: Arguments, values: Sequence[Any], copies: Tensors) -> list[Any]:
    """`copies` stand in for the module's own tensors, and hold their new values afterwards."""
    # Of several names for one tensor, only one may be given.
    own = weights_of(module)
    first = {id(own[name]): name for name in reversed(copies)}
    given = {name: copies[name] for name in first.values()}
    with restoring(module):
        results = torch.func.functional_call(module, given, *arguments.nested(values))
    copies.update({name: given[first[id(own[name])]] for name in copies})
    return [y for y in tree_leaves(results) if y is not None]


def remembers(module: torch.nn.Module, arguments: Arguments, written: Sequence[str]) -> bool:
    """Whether a second call gives other results than the first, though the `written` tensors start as they did."""
    own, calls = weights_of(module), []
    with suppress(SourceError), as_source(), restoring(module):
        for _ in range(2):
            torch.default_generator.manual_seed(0)
            values = [x.value.clone() if torch.is_tensor(x.value) else x.value for x in arguments.leaves]
            copies = {name: own[name].detach().clone() for name in written}
            results = torch.func.functional_call(module, copies, *arguments.nested(values), tie_weights=False)
            calls.append([as_array(y).tobytes() for y in tree_leaves(results) if y is not None])
    return len(calls) == 2 and calls[0] != calls[1]


def run_program(
    program: ExportedProgram, values: Sequence[Any], copies: Tensors, replaced: Mapping[Node, GraphModule] | None = None
) -> list[Any]:
    """As `run_module`. With `replaced` it runs as the file does: only what is needed, and those graphs for nodes."""
    signature, inputs = program.graph_signature, graph_inputs(program, values, copies)
    graph = program.graph_module
    results = (Interpreter(graph) if replaced is None else _AsConverted(graph, replaced)).run(*inputs)
    pairs = list(zip(signature.output_specs, results, strict=True))
    copies.update(
        {spec.target: y for spec, y in pairs if spec.target in copies and spec.kind.name != "USER_INPUT_MUTATION"}
    )
    return [y for spec, y in pairs if spec.kind.name in ("USER_OUTPUT", "LOSS_OUTPUT") and y is not None]


def graph_inputs(program: ExportedProgram, values: Sequence[Any], copies: Tensors) -> list[Any]:
    tensors, given, specs = weights_of(program) | copies, iter(values), program.graph_signature.input_specs
    return [next(given) if spec.kind.name == "USER_INPUT" else tensors.get(spec.target or "") for spec in specs]


class OtherCount(Exception):
    """An op such as `split` gave another number of results than it did in the trace."""


class _AsConverted(Interpreter):
    def __init__(self, module: GraphModule, replaced: Mapping[Node, GraphModule]) -> None:
        super().__init__(module)
        self._replaced, self._needed = replaced, needed_by([module.graph.output_node()])

    def run_node(self, n: Node) -> Any:
        if n in self._replaced:
            return _AsConverted(self._replaced[n], self._replaced).run(*(self.env[x] for x in n.all_input_nodes))
        result = super().run_node(n) if n in self._needed or n.op == "placeholder" else None
        if n.op == "call_function" and isinstance(result, list) and len(result) != len(n.meta.get("val") or result):
            raise OtherCount(n.name)
        return result


class _Checked(TorchFunctionMode):
    """Rejects made-up offsets that PyTorch's kernel for bags would crash on, and zeroes what `empty` leaves open."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "embedding_bag" in getattr(func, "__name__", ""):
            offsets = args[2] if len(args) > 2 else (kwargs or {}).get("offsets")
            if offsets is not None and (not offsets.numel() or (offsets.diff() < 0).any()):
                raise ValueError("the offsets of embedding_bag must not be empty, and must not decrease")
        result = func(*args, **(kwargs or {}))
        return result.zero_() if getattr(func, "__name__", "").partition(".")[0] in _UNINITIALISED else result


@contextmanager
def as_source(seconds: float | None = None) -> Iterator[None]:
    """Around a run. It keeps the state of the random generator, and turns errors into `SourceError`."""
    try:
        with (
            exclusively(),
            interrupting_after(seconds),
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            torch.compiler.set_stance("force_eager"),
            _Checked(),
            modes_hidden(),
        ):
            yield
    except TimeoutError as error:
        raise SourceTimeout(str(error)) from None
    except Exception as error:
        raise SourceError(brief(str(error).split("\n\nWhile executing")[0] or error)) from error
