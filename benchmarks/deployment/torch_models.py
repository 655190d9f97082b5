"""PyTorch models of the kinds that people deploy, built without downloads."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch import nn


class TorchSubject(NamedTuple):
    module: nn.Module
    #: Inputs of different sizes. A static file is written for the first, and a dynamic one is traced on the last.
    feeds: list[tuple[torch.Tensor, ...]]
    dynamic_shapes: tuple[dict[int, str], ...]


class _FirstResult(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class _MaskedText(_FirstResult):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class _InvertedResidual(nn.Module):
    """The block of MobileNetV3, with squeeze-and-excite."""

    def __init__(self, width: int) -> None:
        super().__init__()
        wide = 4 * width
        self.expand = nn.Sequential(
            *(nn.Conv2d(width, wide, 1), nn.BatchNorm2d(wide), nn.Hardswish()),
            *(nn.Conv2d(wide, wide, 5, padding=2, groups=wide), nn.BatchNorm2d(wide), nn.Hardswish()),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, width, 1), nn.ReLU(), nn.Conv2d(width, wide, 1), nn.Hardsigmoid()
        )
        self.project = nn.Sequential(nn.Conv2d(wide, width, 1), nn.BatchNorm2d(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = self.expand(x)
        return x + self.project(wide * self.gate(wide))


class _Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.InstanceNorm2d(16, affine=True), nn.LeakyReLU())
        self.far = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.SiLU())
        self.head = nn.Conv2d(48, 5, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        near = self.near(image)
        far = nn.functional.interpolate(self.far(near), size=near.shape[2:], mode="bilinear")
        return self.head(torch.cat([near, far], 1)).softmax(1)


class _Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, num_layers=2, batch_first=True), nn.Linear(32, 3)

    def forward(self, series: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(series)[0][:, -1])


def _image_subject(module: nn.Module, size: int) -> TorchSubject:
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0  # One batch then sets the statistics, which keeps the activations alive.
    module.train()(torch.randn(4, 3, size, size))
    return TorchSubject(module.eval(), [(torch.randn(n, 3, size, size),) for n in (1, 2)], ({0: "batch"},))


def torch_resnet18() -> TorchSubject:
    config = transformers.ResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000
    )
    return _image_subject(_FirstResult(transformers.ResNetForImageClassification(config)), 224)


def torch_mobile_blocks() -> TorchSubject:
    blocks = [nn.Conv2d(3, 16, 3, 2, 1), *(_InvertedResidual(16) for _ in range(3))]
    return _image_subject(nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)), 64)


def torch_segmenter() -> TorchSubject:
    feeds = [(torch.randn(1, 3, 64, 64),), (torch.randn(2, 3, 48, 80),)]
    return TorchSubject(_Segmenter().eval(), feeds, ({0: "batch", 2: "height", 3: "width"},))


def torch_bert() -> TorchSubject:
    config = transformers.BertConfig(
        vocab_size=2000, hidden_size=128, num_hidden_layers=2, num_attention_heads=4, intermediate_size=256
    )
    feeds = [
        (torch.randint(2000, (batch, length)), (torch.arange(length) < torch.randint(4, length, (batch, 1))).long())
        for batch, length in ((1, 32), (3, 17))
    ]
    return TorchSubject(_MaskedText(transformers.BertModel(config)).eval(), feeds, ({0: "batch", 1: "length"},) * 2)


def torch_lstm() -> TorchSubject:
    feeds = [(torch.randn(1, 20, 8),), (torch.randn(3, 7, 8),)]
    return TorchSubject(_Forecaster().eval(), feeds, ({0: "batch", 1: "time"},))


MODELS: dict[str, Callable[[], TorchSubject]] = {
    build.__name__: build for build in (torch_resnet18, torch_mobile_blocks, torch_segmenter, torch_bert, torch_lstm)
}
