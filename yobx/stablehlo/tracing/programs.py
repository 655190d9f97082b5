"""`Program`, which is what each kind of source becomes, and the program of a `jax.export.Exported`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from yobx._errors import ArgumentError
from yobx.stablehlo.tracing.arguments import Arguments, named_arguments, result_names

#: Takes the inputs, the values of some variables by name, and a function that is applied to every weight. Returns the
#: outputs, and the next value of each variable that changes.
Run = Callable[[Sequence[Any], Mapping[str, Any], Callable[[Any], Any]], tuple[list[Any], Mapping[str, Any]]]


@dataclass(frozen=True)
class Program:
    #: Its flat arguments are the `weights` and then the inputs. Its results are the outputs, and then `changed`.
    exported: jax.export.Exported
    arguments: Arguments
    output_names: list[str]
    #: Runs the source itself, and not its export, wherever there is a difference.
    run: Run
    weights: Mapping[str, Any] = field(default_factory=dict)
    #: The names of the weights that a call assigns to.
    changed: Sequence[str] = ()
    warnings: Sequence[str] = ()
    #: Below these sizes of its axes, the source runs only by accident: an inner array is empty, or a 1 broadcasts.
    least_sizes: Mapping[str, int] = field(default_factory=dict)


def exported_program(exported: jax.export.Exported, dynamic_shapes: Any) -> Program:
    """Returns the program of an export. `dynamic_shapes` can name its symbolic axes, or fix them."""
    args, kwargs = exported.in_tree.unflatten(exported.in_avals)
    arguments = named_arguments(args, kwargs, (), dynamic_shapes)
    for x in arguments.inputs:
        for axis, (size, given) in enumerate(zip(x.shape, x.given_shape, strict=True)):
            if isinstance(given, int) and size != given:
                raise ArgumentError(
                    f"the export fixes axis {axis} of {x.name!r} at {given}: export it with a symbolic size"
                )
    # A module for another device is run on the CPU all the same. Only its custom calls may not exist there.
    anywhere = replace(exported, disabled_safety_checks=(jax.export.DisabledSafetyCheck.platform(),))
    call = jax.jit(anywhere.call)
    is_wide = any(aval.dtype in (np.float64, np.int64, np.uint64, np.complex128) for aval in exported.in_avals)

    def run(inputs: Sequence[Any], *_: Any) -> tuple[list[Any], Mapping[str, Any]]:
        args, kwargs = arguments.packed(inputs)
        with jax.enable_x64(is_wide or jax.config.jax_enable_x64):
            return jax.tree.leaves(call(*args, **kwargs)), {}

    inputs = [replace(x, dtype=aval.dtype) for x, aval in zip(arguments.inputs, exported.in_avals, strict=True)]
    return Program(exported, replace(arguments, inputs=inputs), result_names(exported.out_tree), run)
