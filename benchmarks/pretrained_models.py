"""Pretrained models with real inputs: the photos that come with scikit-image, and sentences of Python's manual."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

Feed = dict[str, np.ndarray]
_PHOTOS = """astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png camera.png coins.png brick.png
    hubble_deep_field.jpg ihc.png retina.jpg grass.png gravel.png moon.png page.png clock_motion.png"""


class Subject(NamedTuple):
    module: nn.Module
    dynamic_shapes: dict[str, dict[int, str]]
    #: No tool sees the `test` inputs.
    calibration: list[Feed]
    test: list[Feed]

    def run(self, feed: Feed) -> np.ndarray:
        with torch.no_grad():
            return self.module(**{name: torch.from_numpy(x) for name, x in feed.items()}).numpy()


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.model(image).logits


class _SentenceEmbedding(_Logits):
    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        states, mask = self.model(input_ids=input_ids, attention_mask=attention_mask)[0], attention_mask[..., None]
        return nn.functional.normalize((states * mask).sum(1) / mask.sum(1))


def _timm_resnet18() -> nn.Module:
    """Loads timm's weights into the same architecture in Transformers, since timm itself needs torchvision."""
    config = transformers.ResNetConfig(
        depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000
    )
    model = transformers.ResNetForImageClassification(config)
    renamings = {
        r"^conv1": "resnet.embedder.embedder.convolution",
        r"^bn1": "resnet.embedder.embedder.normalization",
        r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
        r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
        r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        r"^fc": "classifier.1",
    }
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    for pattern, new in renamings.items():
        weights = {re.sub(pattern, new, name): weight for name, weight in weights.items()}
    model.load_state_dict(weights)
    return model


def _on_photos(model: nn.Module) -> Subject:
    folder = Path(find_spec("skimage").origin).with_name("data")
    photos = [Image.open(folder / name).convert("RGB") for name in _PHOTOS.split()]
    rng = np.random.default_rng(0)

    def crop(photo: Image.Image) -> np.ndarray:
        side = int(min(photo.size) * rng.uniform(0.5, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in photo.size)
        pixels = np.asarray(photo.resize((224, 224), box=(left, top, left + side, top + side))) / 255
        return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1).astype(np.float32)

    def batches(count: int) -> list[Feed]:
        order = rng.permutation(4 * count).reshape(count, 4) % len(photos)
        return [{"image": np.stack([crop(photos[number]) for number in batch])} for batch in order]

    return Subject(_Logits(model).eval(), {"image": {0: "batch"}}, batches(32), batches(16))


def minilm() -> Subject:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    text = " ".join(" ".join(topics.values()).split())
    sentences = np.random.default_rng(0).permutation(sorted(set(re.findall(r"[A-Z][a-z ,\-]{40,200}\.", text))))
    batches = [tokenizer(list(batch), padding=True, return_tensors="np") for batch in sentences[:192].reshape(-1, 4)]
    feeds = [{key: batch[key] for key in ("input_ids", "attention_mask")} for batch in batches]
    axes = {key: {0: "batch", 1: "length"} for key in feeds[0]}
    return Subject(_SentenceEmbedding(model).eval(), axes, feeds[:32], feeds[32:])


SUBJECTS = {
    "MiniLM": minilm,
    "ResNet-18": lambda: _on_photos(_timm_resnet18()),
    "ResNet-18, older weights": lambda: _on_photos(
        transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-18")
    ),
}
