"""Pretrained PyTorch models, each with example inputs and its dynamic axes. The first use downloads them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers


class Case(NamedTuple):
    module: torch.nn.Module
    #: Gives inputs for a batch size and a length, which for images is their height.
    inputs: Callable[[int, int], tuple[torch.Tensor, ...]]
    dynamic_shapes: tuple[dict[int, str], ...]
    #: The sizes to export at, and those to measure the file at.
    example: tuple[int, int]
    typical: tuple[int, int]


class _Text(torch.nn.Module):
    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__()
        self.model, self._options = model, options

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **self._options)[0]


class _Image(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values).logits


def _tokens(batch: int, length: int) -> tuple[torch.Tensor, ...]:
    """The later rows end in padding."""
    ids = torch.randint(1000, 20000, (batch, length), generator=torch.Generator().manual_seed(0))
    return ids, (torch.arange(length) < (length - torch.arange(batch)).clamp(min=1)[:, None]).long()


def _images(batch: int, height: int) -> tuple[torch.Tensor, ...]:
    return (torch.randn(batch, 3, height, height, generator=torch.Generator().manual_seed(0)),)


def _text_case(model: Any, **options: Any) -> Case:
    return Case(_Text(model, **options).eval(), _tokens, ({0: "batch", 1: "length"},) * 2, (2, 16), (4, 128))


def minilm() -> Case:
    return _text_case(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"))


def distilgpt2() -> Case:
    return _text_case(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), use_cache=False)


def resnet50() -> Case:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Case(_Image(model).eval(), _images, ({0: "batch", 2: "height", 3: "width"},), (2, 224), (1, 224))


MODELS = {build.__name__: build for build in (minilm, distilgpt2, resnet50)}
