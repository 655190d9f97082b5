"""Gives PyTorch's basic random ops fixed results. Others, such as dropout, are built from them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from yobx.frontend.fixed_draws import FixedDraws
from yobx.torch.internals.dispatch import TorchDispatchMode
from yobx.torch.internals.operators import base_name


def fixing(draws: FixedDraws | None) -> AbstractContextManager[Any]:
    """Makes the random ops in a block give `draws`. None leaves them random."""
    return nullcontext() if draws is None else _FixingMode(draws)


class _FixingMode(TorchDispatchMode):
    """Overwrites the result of each op in `_RESULTS`, and leaves the random generator as it was before the op."""

    def __init__(self, draws: FixedDraws) -> None:
        super().__init__()
        self._draws = draws

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = base_name(func), kwargs or {}
        if name == "native_dropout" and args[2] is not False:
            x, rate, _ = args
            is_kept = torch.full_like(x, self._draws.quantile < 1 - rate, dtype=torch.bool)
            return x * is_kept * (1 / (1 - rate) if rate < 1 else 0), is_kept
        if name == "multinomial" and self._draws.as_converted:
            return _classes(self._draws, *args, **{key: options[key] for key in options.keys() & {"replacement"}})
        if name not in _RESULTS:
            return func(*args, **options)
        parameters = {key: options[key] for key in ("mean", "std", "p") if key in options}
        value = _RESULTS[name](self._draws, *args, **parameters)
        with torch.random.fork_rng(devices=[]):
            result = func(*args, **options)
        return result.copy_(torch.as_tensor(value, dtype=torch.float64))


def _classes(draws: FixedDraws, weights: torch.Tensor, count: int, replacement: bool = False) -> torch.Tensor:
    """Returns what `multinomial` gives in the file on fixed draws. Without replacement, the heaviest come first."""
    if not (weights >= 0).all() or not (weights.sum(-1) > 0).all():
        raise ValueError("the weights of multinomial must not be negative, nor all zero")
    if not replacement:
        return weights.argsort(dim=-1, descending=True, stable=True).narrow(-1, 0, count)
    totals = weights.double().cumsum(-1)
    return (totals <= draws.quantile * totals[..., -1:]).sum(-1, keepdim=True).repeat_interleave(count, -1)


def _uniform(draws: FixedDraws, like: Any, low: float = 0, high: float = 1) -> Any:
    return low + (high - low) * draws.quantile


def _normal(draws: FixedDraws, like: Any, mean: Any = 0, std: Any = 1) -> Any:
    return mean + std * draws.normal


_RESULTS: dict[str, Callable[..., Any]] = {
    "normal": lambda draws, mean, std=1, *_: _normal(draws, None, mean, std),
    "bernoulli": lambda draws, x, p=None: draws.quantile < (x if p is None else p),
    "bernoulli_": lambda draws, x, p=0.5: draws.quantile < p,
}
_RESULTS |= dict.fromkeys(("rand", "rand_like", "uniform", "uniform_"), _uniform)
_RESULTS |= dict.fromkeys(("randn", "randn_like", "normal_", "normal_functional"), _normal)
