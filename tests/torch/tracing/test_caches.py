"""Models of Hugging Face's Transformers, with their cache objects among the arguments and the results."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from torch.utils._pytree import SUPPORTED_NODES

import yobx
from tests.support import assert_same, fails, ports, run, session_for
from tests.torch.oracle import Module, check, rand, whole

SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "pad_token_id": 0}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
SEQUENCE_TO_SEQUENCE = {
    "d_model": 16,
    "decoder_start_token_id": 1,
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in (("layers", 1), ("ffn_dim", 8))},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
}
CONFIGS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 4},
    "gemma3_text": GROUPED | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma2": GROUPED | {"sliding_window": 4, "num_hidden_layers": 2},
    "gpt2": {},
    "gpt_neox": {},
    "qwen3": GROUPED,
    "opt": {"ffn_dim": 8, "word_embed_proj_dim": 16},
    "mixtral": GROUPED | {"num_local_experts": 3},
    "bloom": {},
    "t5": {"d_kv": 8, "d_ff": 8, "decoder_start_token_id": 1, "num_decoder_layers": 1},
    "bart": SEQUENCE_TO_SEQUENCE,
    "whisper": SEQUENCE_TO_SEQUENCE | {"num_mel_bins": 4, "max_source_positions": 6},
}
STEP_AXES = {
    "input_ids": {0: "batch", 1: "new"},
    "attention_mask": {0: "batch", 1: "total"},
    "past_key_values": {0: "batch", 2: "past"},
}


def slow(*kinds):
    return [pytest.param(kind, marks=pytest.mark.slow) for kind in kinds]


def tiny(kind):
    torch.manual_seed(0)
    layers = {"num_hidden_layers": len(CONFIGS[kind].get("layer_types", [0]))}
    config = transformers.AutoConfig.for_model(kind, **SIZES | layers | CONFIGS[kind])
    if kind == "whisper":
        return transformers.WhisperForConditionalGeneration(config).eval()
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    return auto.from_config(config).eval().requires_grad_(False)


def tokens(batch, length):
    return whole(batch, length, low=1, high=32)


def padded_mask(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, :1] = int(length == 1)
    return mask


def tensors_in(cache):
    return [x.detach() for layer in cache for x in layer if x is not None and x.ndim]


def step(model, batch, new, past):
    cache = model(tokens(batch, past)).past_key_values if past else transformers.DynamicCache(config=model.config)
    return {"input_ids": tokens(batch, new), "attention_mask": padded_mask(batch, past + new), "past_key_values": cache}


@pytest.mark.parametrize(
    "kind", ["mistral", *slow("llama", "gpt2", "gpt_neox", "qwen3", "gemma2", "gemma3_text", "opt", "mixtral", "bloom")]
)
def test_a_file_decodes_from_an_empty_cache_as_the_model_does(kind):
    model = tiny(kind)
    example = step(model, 2, 1, 2)
    before, registered = [x.clone() for x in tensors_in(example["past_key_values"])], set(SUPPORTED_NODES)
    converted = yobx.to_onnx(model, example, dynamic_shapes=STEP_AXES)
    report = converted.verify()
    assert report.ok and not converted.warnings and all(len(sizes) > 2 for sizes in report.sizes.values()), report
    assert converted.verify([tuple(step(model, 1, 2, 5).values())]).ok
    assert_same(tensors_in(example["past_key_values"]), before, 0, 0)
    assert set(SUPPORTED_NODES) == registered and "forward" not in vars(model)
    session, names = session_for(converted.proto), [*ports(converted.proto.graph.input)][2:]
    assert [*ports(converted.proto.graph.output)] == [
        "logits",
        *(n.replace("past_key_values", "present") for n in names),
    ]
    assert names[:2] == ["past_key_values.0.key", "past_key_values.0.value"]
    has_length = names[-1] == "past_key_values.length"
    assert has_length == (kind == "mistral")
    for batch, lengths in ((1, (1, 1, 1, 1, 1, 3)), (3, (6, 1, 2))):
        state = [np.zeros((batch, x.shape[1], 0, x.shape[3]), np.float32) for x in before] + [np.int64(0)] * has_length
        cache, total = transformers.DynamicCache(config=model.config), 0
        for new in lengths:
            total += new
            ids, mask = tokens(batch, new), padded_mask(batch, total)
            logits, *state = run(session, ids, mask, *state)
            want = model(ids, attention_mask=mask, past_key_values=cache).logits
            assert_same([logits, *state], [want, *tensors_in(cache), *[np.int64(total)] * has_length], atol=1e-5)
    if has_length:
        assert fails(session, ids, mask, *state[:-1], np.int64(1))


@pytest.mark.parametrize("kind", slow("gpt2", "llama", "mistral", "gemma3_text"))
def test_a_model_returns_its_cache(kind):
    model = tiny(kind)
    converted = yobx.to_onnx(model, {"input_ids": tokens(2, 5)}, dynamic_shapes={"input_ids": {0: "batch", 1: "time"}})
    for ids in (tokens(1, 1), tokens(2, 3), tokens(3, 8)):
        want = model(ids)
        assert_same(run(converted.proto, ids), [want.logits, *tensors_in(want.past_key_values)], atol=1e-5)
    assert converted.verify().ok and not converted.warnings


@pytest.mark.parametrize("kind", ["llama", *slow("gpt2", "mistral")])
def test_a_step_that_builds_its_cache_takes_a_mask_of_any_length(kind):
    def forward(self, ids, mask, keys, values):
        cache = transformers.DynamicCache(config=self.model.config)
        cache.update(keys, values, 0)
        return self.model(ids, attention_mask=mask, past_key_values=cache).logits, *tensors_in(cache)

    def feed(batch, new, past, total):
        shape = batch, 2 if kind == "gpt2" else 1, past, 8
        return tokens(batch, new), padded_mask(batch, total), rand(*shape), rand(*shape, seed=1)

    feeds = feed(2, 3, 4, 7), feed(1, 1, 7, 8), feed(3, 4, 0, 4), feed(1, 1, 0, 1), feed(2, 2, 2, 3), feed(2, 2, 1, 6)
    assert check(Module(forward, model=tiny(kind)), *feeds, atol=1e-5, reference_engine=False).verify().ok


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "bart", "whisper"])
def test_a_step_of_a_decoder_with_its_encoders_cache(kind):
    model = tiny(kind)

    def arguments(batch, new, past, source):
        encoded = {"encoder_outputs": transformers.modeling_outputs.BaseModelOutput(rand(batch, source, 16))}
        cache = model(decoder_input_ids=tokens(batch, past), **encoded).past_key_values
        return {"decoder_input_ids": tokens(batch, new), **encoded, "past_key_values": cache}

    axes = {
        "decoder_input_ids": {0: "batch", 1: "new"},
        "encoder_outputs": {0: "batch", 1: "source"},
        "past_key_values": {0: "batch", 2: "past"},
    }
    converted = yobx.to_onnx(model, arguments(2, 1, 3, 6), dynamic_shapes=axes)
    assert converted.verify().ok
    inputs = ports(converted.proto.graph.input)
    assert inputs["past_key_values.0.decoder.key"][2] == "past"
    assert inputs["past_key_values.0.encoder.value"][2] == "past_encoder"
    for sizes in ((1, 1, 1, 1), (3, 2, 5, 4)):
        given = arguments(*sizes)
        feed = given["decoder_input_ids"], given["encoder_outputs"][0], *tensors_in(given["past_key_values"])
        want = model(**given)
        results = want.logits.detach(), *tensors_in(want.past_key_values), want.encoder_last_hidden_state
        assert_same(run(converted.proto, *feed), results, atol=1e-5)
    assert fails(converted.proto, *feed[:4], *(x[:, :, :0] for x in feed[4:]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_an_encoder_and_its_decoder_return_their_cache(kind):
    model = tiny(kind)
    axes = {"input_ids": {0: "batch", 1: "source"}, "decoder_input_ids": {0: "batch", 1: "new"}}
    converted = yobx.to_onnx(model, {"input_ids": tokens(2, 5), "decoder_input_ids": tokens(2, 1)}, dynamic_shapes=axes)
    for ids, start in ((tokens(1, 1), tokens(1, 1)), (tokens(3, 7), tokens(3, 4))):
        want = model(ids, decoder_input_ids=start)
        results = want.logits, *tensors_in(want.past_key_values), want.encoder_last_hidden_state
        assert_same(run(converted.proto, ids, start), results, atol=1e-5)
    assert converted.verify().ok


@pytest.mark.slow
def test_a_static_cache():
    model = tiny("llama")
    cache = model(tokens(2, 3), past_key_values=transformers.StaticCache(model.config, max_cache_len=8)).past_key_values
    given = {"input_ids": tokens(2, 2), "past_key_values": cache}
    converted = yobx.to_onnx(model, given, dynamic_shapes={"input_ids": {1: "new"}})
    (layer,) = cache.layers
    assert layer.cumulative_length == 3 and not converted.warnings
    for ids in (tokens(2, 1), tokens(2, 4)):
        want = model(ids, past_key_values=copy.deepcopy(cache))
        (after,) = want.past_key_values.layers
        results = want.logits, after.keys, after.values, after.cumulative_length
        assert_same(run(converted.proto, ids, layer.keys, layer.values, layer.cumulative_length), results, atol=1e-5)
    assert converted.verify().ok


def test_a_cache_that_is_not_returned_gets_a_warning():
    cache = transformers.DynamicCache([(rand(1, 1, 2, 4), rand(1, 1, 2, 4))])
    converted = yobx.to_onnx(lambda x, cache: cache.update(x, x, 0)[0], (rand(1, 1, 1, 4), cache))
    assert "does not return its cache" in converted.warnings[0] and cache.get_seq_length() == 2


def test_a_cache_of_an_unknown_class_is_refused():
    class Counting(transformers.DynamicCache):
        steps = 3

    with pytest.raises(yobx.ConversionError, match="'cache' has a Counting, whose state may lie outside its tensors"):
        yobx.to_onnx(lambda x, cache: x * cache.steps, (rand(2), Counting()))


@pytest.mark.slow
def test_a_conversion_does_not_import_transformers():
    code = "import sys, torch, yobx; yobx.to_onnx(torch.sin, torch.ones(2)).verify(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "torch" in modules and not {"transformers", "torchvision"} & {*modules}
