"""Makes a `Function` of a Flax module, or of one of its methods. The user's module is never changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Any

import jax
from flax import linen, nnx

from yobx._errors import ArgumentError
from yobx.stablehlo.tracing.arguments import steps_of
from yobx.stablehlo.tracing.functions import Function, plain_function

_IN_TRAINING = "The module is in training mode, and so is the file. For inference, call its eval() first."


def flax_function(source: Callable[..., Any]) -> Function | None:
    """Returns the `Function` for a Flax module or one of its methods, and None for any other source."""
    if isinstance(source, partial) and (inner := flax_function(source.func)) is not None:

        def with_arguments(values: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Mapping[str, Any]]:
            return inner.call(values, *source.args, *args, **source.keywords | kwargs)

        return replace(inner, call=with_arguments, original=partial(inner.original, *source.args, **source.keywords))
    module = getattr(source, "__self__", source)
    method = "__call__" if module is source else getattr(source, "__name__", "")
    if isinstance(module, nnx.Module):
        return _of_nnx(module, method)
    if not isinstance(module, linen.Module) or method == "init":
        return None
    if method == "apply":
        return plain_function(_applying(module))
    if module.scope is None:
        raise ArgumentError(
            "a Linen module holds no weights: pass model.bind(variables), or a function that applies it"
        )
    unbound, collections = module.unbind()
    variables, rebuilt = _flattened(collections)

    def call(values: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Mapping[str, Any]]:
        return unbound.apply(rebuilt(values), *args, method=method, **kwargs), {}

    return Function(call, getattr(module, method), variables)


def _applying(module: linen.Module) -> Callable[..., Any]:
    """Returns the module's `apply`, with the parameters of its `__call__`, after which the inputs are named."""

    @wraps(type(module).__call__)
    def apply(variables: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(variables, Mapping):
            raise ArgumentError("apply takes the variables first: pass functools.partial(model.apply, variables)")
        return module.apply(variables, *args, **kwargs)

    return apply


def _flattened(tree: Any) -> tuple[dict[str, Any], Callable[[Mapping[str, Any]], Any]]:
    """Returns the arrays by their paths, and a function that makes such a tree of other arrays."""
    leaves, structure = jax.tree.flatten_with_path(tree)
    names = ["/".join(map(str, steps_of(path))).removesuffix("/value") for path, _ in leaves]
    by_name = {name: leaf for name, (_, leaf) in zip(names, leaves, strict=True)}
    arrays = {name: leaf for name, leaf in by_name.items() if hasattr(leaf, "dtype")}
    return arrays, lambda values: structure.unflatten([values.get(name, by_name[name]) for name in names])


def _of_nnx(module: nnx.Module, method: str) -> Function:
    definition, state = nnx.split(module)
    variables, rebuilt = _flattened(state)

    def call(values: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Mapping[str, Any]]:
        own = nnx.merge(definition, rebuilt(values))
        for path, layer in nnx.iter_modules(own):
            if path and callable(layer):
                object.__setattr__(layer, "__class__", _in_scope(layer.__class__, _own_name(path)))
        return getattr(own, method)(*args, **kwargs), _flattened(nnx.state(own))[0]

    layers = [layer for _, layer in nnx.iter_modules(module)]
    drops = any(isinstance(x, nnx.Dropout) and x.rate and not x.deterministic for x in layers)
    updates = any(isinstance(x, nnx.BatchNorm) and not x.use_running_average for x in layers)
    return Function(call, getattr(module, method), variables, [_IN_TRAINING] if drops or updates else [])


def _own_name(path: tuple[Any, ...]) -> str:
    """Returns a layer's name within its parent. A layer in a list gets the list's name too, as in `layers/0`."""
    return "/".join(map(str, path[-2:] if isinstance(path[-1], int) else path[-1:]))


@cache
def _in_scope(kind: Any, name: str) -> type:
    """Returns a subclass whose calls open a name scope, as Linen's do. NNX opens none, so ops would have no layer."""

    @wraps(kind.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with jax.named_scope(name):
            return kind.__call__(self, *args, **kwargs)

    return type(kind)(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})
