"""Runs a module or an exported program without changing it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from yobx._text import brief
from yobx._timing import stopping_after
from yobx.parity.reference import SourceError, SourceTimeout
from yobx.torch.arguments import Arguments
from yobx.torch.limits import CHECKS
from yobx.torch.registry import op_name

Tensors = dict[str, torch.Tensor]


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
    results = torch.func.functional_call(module, given, *arguments.nested(values))
    copies.update({name: given[first[id(own[name])]] for name in copies})
    return [y for y in tree_leaves(results) if y is not None]


def run_program(
    program: ExportedProgram, values: Sequence[Any], copies: Tensors, replaced: Mapping[Node, GraphModule] | None = None
) -> list[Any]:
    """As `run_module`. With `replaced` it runs as the file does: with those graphs for their nodes, and no checks."""
    signature, tensors, given = program.graph_signature, weights_of(program) | copies, iter(values)
    inputs = [
        next(given) if s.kind.name == "USER_INPUT" else tensors.get(s.target or "") for s in signature.input_specs
    ]
    graph = program.graph_module
    results = (Interpreter(graph) if replaced is None else _AsConverted(graph, replaced)).run(*inputs)
    pairs = list(zip(signature.output_specs, results, strict=True))
    copies.update(
        {spec.target: y for spec, y in pairs if spec.target in copies and spec.kind.name != "USER_INPUT_MUTATION"}
    )
    return [y for spec, y in pairs if spec.kind.name in ("USER_OUTPUT", "LOSS_OUTPUT") and y is not None]


class _AsConverted(Interpreter):
    def __init__(self, module: GraphModule, replaced: Mapping[Node, GraphModule]) -> None:
        super().__init__(module)
        self._replaced = replaced

    def run_node(self, n: Node) -> Any:
        if n in self._replaced:
            return _AsConverted(self._replaced[n], self._replaced).run(*(self.env[x] for x in n.all_input_nodes))
        return None if n.op == "call_function" and op_name(n.target) in CHECKS else super().run_node(n)


class _Stopped(Exception):
    pass


@contextmanager
def as_source(seconds: float | None = None) -> Iterator[None]:
    """Around a run. It keeps the state of the random generator, and turns errors into `SourceError`."""
    thread, had_fast_path = ctypes.c_ulong(threading.get_ident()), torch.backends.mha.get_fastpath_enabled()
    # Without gradients, TransformerEncoder would take a path that zeroes padded positions. Export never takes it.
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            stopping_after(
                seconds, lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Stopped))
            ),
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            torch.compiler.set_stance("force_eager"),
        ):
            yield
    except TimeoutError as error:
        raise SourceTimeout(str(error)) from None
    except Exception as error:
        raise SourceError(brief(str(error).split("\n\nWhile executing")[0] or error)) from error
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
