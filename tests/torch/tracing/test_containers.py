from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch.utils._pytree import SUPPORTED_NODES

import yobx
from tests.support import assert_same, ports, run
from tests.torch.oracle import check, rand


@dataclass(frozen=True)
class Batch:
    images: torch.Tensor
    extras: SimpleNamespace
    dtype: torch.dtype = torch.float64


@dataclass
class Prediction:
    scores: torch.Tensor
    loss: None = None


def predict(batch):
    return Prediction((batch.images + batch.extras.masks[1] * batch.extras.scale).to(batch.dtype))


def batch_of(size):
    return Batch(rand(size, 3), SimpleNamespace(masks=[rand(size), rand(size, 1)], scale=2))


def test_dataclasses_among_the_arguments_and_the_results():
    converted = yobx.to_onnx(predict, (batch_of(2),), dynamic_shapes={"batch": {0: "n"}})
    assert ports(converted.proto.graph.input) == {
        "images": ["n", 3],
        "extras_masks_0": ["n"],
        "extras_masks_1": ["n", 1],
    }
    assert ports(converted.proto.graph.output) == {"scores": ["n", 3]}
    for batch in (batch_of(1), batch_of(4)):
        assert_same(run(converted.proto, batch.images, *batch.extras.masks), [predict(batch).scores])
    assert converted.verify().ok and converted.verify([(batch_of(5),)]).ok and Batch not in SUPPORTED_NODES


def test_a_limit_on_a_size_that_depends_on_data():
    def largest(x):
        positive = x[x > 0]
        return positive.topk(min(2, positive.shape[0])).values

    check(largest, rand(9), rand(1), -rand(3).abs())
