"""Exports a live function. The arrays that it closes over become arguments, so that the module holds no weights."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.extend.core.primitives import jit_p

from yobx._errors import ConversionError, Refusal, UnsupportedOpsError
from yobx._text import brief
from yobx.frontend.port_names import distinct_names
from yobx.frontend.user_lines import users_line
from yobx.stablehlo.internals import frames_of
from yobx.stablehlo.loading.vetting import CALLS_PYTHON
from yobx.stablehlo.references import references
from yobx.stablehlo.tracing.arguments import Arguments, result_names
from yobx.stablehlo.tracing.programs import Program

#: JAX's sentences about the function that it traces, which is yobx's wrapper.
_OWN_FUNCTION = re.compile(r"The error occurred while tracing the function flat .*")


@dataclass(frozen=True)
class Function:
    """A JAX function whose variables are explicit. A variable that it changes, and that matters, becomes state."""

    #: `call(variables, *args, **kwargs)` returns the outputs, and the next value of each variable by name. A variable
    #: that does not change is left out, or is the very array that came in.
    call: Callable[..., tuple[Any, Mapping[str, Any]]]
    #: The function whose parameters name the inputs, and whose closure names the other weights.
    original: Callable[..., Any]
    variables: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    #: Whether axes that broadcast against each other may get one name, since the caller then expands its inputs.
    may_tie_axes: bool = False


def plain_function(function: Callable[..., Any]) -> Function:
    return Function(lambda variables, /, *args, **kwargs: (function(*args, **kwargs), {}), function)


@dataclass(frozen=True)
class Trace:
    #: Its arguments are the variables and the inputs. Its results are the outputs and the `changed` variables.
    closed: ClosedJaxpr
    output_tree: Any
    changed: list[str]

    def jitted(self) -> Callable[..., list[Any]]:
        """Returns a function of the constants, the variables and the inputs."""
        jaxpr, count = self.closed.jaxpr, len(self.closed.consts)

        def main(*arrays: Any) -> list[Any]:
            return list(jax.core.eval_jaxpr(jaxpr, arrays[:count], *arrays[count:]))

        return jax.jit(main)


def trace(function: Function, arguments: Arguments, shapes: Sequence[Sequence[Any]]) -> Trace:
    """Traces the function on inputs of these shapes. It raises whatever the function does."""
    trees, changed = [], list[str]()

    def flat(values: list[Any], inputs: list[Any]) -> list[Any]:
        variables = dict(zip(function.variables, values, strict=True))
        args, kwargs = arguments.packed(inputs)
        result, updated = function.call(dict(variables), *args, **kwargs)
        changed.extend(name for name, x in variables.items() if updated.get(name, x) is not x)
        outputs, tree = jax.tree.flatten(result)
        trees.append(tree)
        return [*outputs, *(updated[name] for name in changed)]

    specs = [jax.ShapeDtypeStruct(shape, x.dtype) for x, shape in zip(arguments.inputs, shapes, strict=True)]
    closed = jax.make_jaxpr(flat)(list(function.variables.values()), specs)
    return Trace(_with_constants_outside(closed), trees[0], changed)


def trace_refusal(
    error: Exception, problem: str = "JAX cannot trace the function", advice: str = ""
) -> ConversionError:
    """Returns the refusal for an error that `trace` has raised, with the user's line."""
    if "trace level" in str(error):
        advice = "The function changes an NNX module that it closes over. Pass the module itself, or a partial of it."
    message = _OWN_FUNCTION.sub("", str(error))
    frames = reversed(traceback.extract_tb(error.__traceback__))
    line = users_line(((frame.filename, frame.lineno or 0) for frame in frames), ())
    return ConversionError(
        f"{problem}{f' ({line})' if line else ''}: {type(error).__name__}: {brief(message)}\n{advice}".strip()
    )


def _with_constants_outside(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Inlines the jitted functions that close over arrays, so that those become constants of the outer jaxpr."""
    while any(map(_hides_constants, closed.eqns)):
        equations = [x.replace(params=x.params | {"inline": True}) if _hides_constants(x) else x for x in closed.eqns]
        evaluate = partial(jax.core.eval_jaxpr, closed.jaxpr.replace(eqns=equations), closed.consts)
        inlined = jax.make_jaxpr(evaluate)(*closed.in_avals)
        if len(inlined.eqns) == len(closed.eqns) and len(inlined.consts) == len(closed.consts):
            break  # JAX inlines no function that has shardings.
        closed = inlined
    return closed


def _hides_constants(equation: Any) -> bool:
    inner = equation.params["jaxpr"] if equation.primitive is jit_p else None
    return inner is not None and (bool(inner.consts) or any(map(_hides_constants, inner.eqns)))


def function_program(function: Function, arguments: Arguments, traced: Trace, custom_calls: Sequence[str]) -> Program:
    """Exports a trace. `custom_calls` are the targets that the user has converters for."""
    if refusals := list(_callbacks(traced.closed.jaxpr, "")):
        raise UnsupportedOpsError(refusals)
    names = _weight_names(function, traced.closed.consts)
    weights = dict(zip(names, traced.closed.consts, strict=True)) | dict(function.variables)
    inputs = traced.closed.in_avals[len(function.variables) :]
    allowed = [jax.export.DisabledSafetyCheck.custom_call(target) for target in custom_calls]
    try:
        export = jax.export.export(traced.jitted(), platforms=["cpu"], disabled_checks=allowed)
        exported = export(*weights.values(), *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs))
    except Exception as error:  # The lowering rules raise errors of many types.
        raise ConversionError(f"jax.export fails on the function: {type(error).__name__}: {brief(error)}") from error
    outputs, run = result_names(traced.output_tree), _Runner(function, arguments)
    return Program(exported, arguments, outputs, run, weights, traced.changed, function.warnings)


class _Runner:
    """Traces the function anew at each size, as `jax.jit` does, so that it takes its own path there."""

    def __init__(self, function: Function, arguments: Arguments) -> None:
        self._function, self._at = function, lru_cache(maxsize=16)(partial(self._prepared, function, arguments))

    @staticmethod
    def _prepared(function: Function, arguments: Arguments, *shapes: Any) -> tuple[Trace, Callable[..., list[Any]]]:
        traced = trace(function, arguments, shapes)
        return traced, traced.jitted()

    def __call__(
        self, inputs: Sequence[Any], state: Mapping[str, Any], change: Callable[[Any], Any]
    ) -> tuple[list[Any], Mapping[str, Any]]:
        traced, jitted = self._at(*(x.shape for x in inputs))
        variables = (state[name] if name in state else change(x) for name, x in self._function.variables.items())
        with jax.default_device(jax.devices("cpu")[0]):
            results = jitted(*map(change, traced.closed.consts), *variables, *inputs)
        count = traced.output_tree.num_leaves
        return results[:count], dict(zip(traced.changed, results[count:], strict=True))


def _weight_names(function: Function, constants: Sequence[Any]) -> list[str]:
    paths = {id(value): path for path, value in references(function.original)} if constants else {}
    wanted = [paths.get(id(x)) or paths.get(id(getattr(x, "base", None))) or "constant" for x in constants]
    return distinct_names(wanted, function.variables)


def _callbacks(jaxpr: Jaxpr, outer_path: str) -> Iterator[Refusal]:
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        path = "/".join(filter(None, (outer_path, str(equation.source_info.name_stack))))
        if name.endswith("callback") or name in ("debug_print", "call_tf"):
            yield Refusal(name, f"{path}/{name}".lstrip("/"), CALLS_PYTHON, users_line(frames_of(equation), ()))
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _callbacks(inner, path)
