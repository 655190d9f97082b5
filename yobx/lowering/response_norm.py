"""Local response normalisation over the last axis of an image.

ONNX's LRN is not used, since it keeps a running sum, whose precision one large value spoils.
"""

from __future__ import annotations

from yobx.lowering.terms import Term, arange


def sum_nearby_channels(x: Term, radius: int) -> Term:
    """Sums each channel with the `radius` channels on either side of it."""
    return x.pad(3, radius, radius).take(arange(x.size(3))[:, None] + list(range(2 * radius + 1)), 3).sum(4)


def response_norm(x: Term, radius: int, bias: float, alpha: float, beta: float) -> Term:
    return x * (bias + alpha * sum_nearby_channels(x * x, radius)) ** -beta
