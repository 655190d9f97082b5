import pytest
import torch

import yobx
from tests.support import assert_same, ports, run, session_for
from tests.torch.oracle import Module, check, expected, rand, whole

SMALL_CONSTANT_SIZE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "use_cache": False,
}


def untrained(kind, **settings):
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    return AutoModel.from_config(AutoConfig.for_model(kind, **settings))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
def test_a_small_transformer(kind):
    module = Module(
        lambda self, ids, mask: self.model(input_ids=ids, attention_mask=mask)[0],
        model=untrained(kind, **SMALL_CONSTANT_SIZE),
    )
    sizes = (2, 7), (3, 12), (1, 1)
    check(
        module,
        *((whole(*size, low=0), (torch.arange(size[1]) < 6).long().repeat(size[0], 1)) for size in sizes),
        atol=1e-5,
    )


def test_a_small_resnet():
    model = untrained("resnet", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    check(Module(lambda self, x: self.model(x)[:2], model=model), rand(2, 3, 32, 32), rand(1, 3, 45, 19), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes"), [("minilm", (1, 40)), ("distilgpt2", (1, 40)), ("resnet50", (160, 251))])
def test_a_pretrained_model(name, sizes, tmp_path):
    from benchmarks.pytorch_models import MODELS

    case = MODELS[name]()
    converted = yobx.to_onnx(case.module, case.inputs(*case.example), dynamic_shapes=case.dynamic_shapes)
    converted.save(path := tmp_path / "model.onnx")
    session = session_for(path)
    for feed in (case.inputs(1, sizes[0]), case.inputs(3, sizes[1])):
        assert_same(run(session, *feed), expected(case.module, feed), rtol=1e-4, atol=1e-4)
    assert not converted.warnings and converted.verify().ok
    assert next(iter(ports(converted.exported_model.skeleton.graph.output).values()))[0] == "batch"
