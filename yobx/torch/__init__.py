"""The PyTorch front end. `converter` registers a converter for an op of your own."""

from yobx.torch import ops as _ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.torch.registry import converter

__all__ = ["converter"]
