import numpy as np
import pytest
import tensorflow as tf

from tests.pretrained.support import PAGES, check
from tests.support import code_of, floats, ints, run_code

pytestmark = pytest.mark.pretrained
SIZES = (2, 9), (3, 24)


def load(name, kind="TFAutoModel"):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, use_safetensors=True)


def tokens(*names):
    return {name: tf.TensorSpec([None, None], tf.int32) for name in names}


def text(batch, length):
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": ints(batch, length, low=5, high=20000), "attention_mask": mask.astype(np.int32)}


@pytest.mark.parametrize(
    "name", ["distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"]
)
def test_text_models(name, tmp_path):
    check(load(name), [tokens("input_ids", "attention_mask")], [[text(*size)] for size in SIZES], tmp_path)


def test_one_step_of_gpt2_with_its_cache(tmp_path):
    model = load("openai-community/gpt2", "TFAutoModelForCausalLM")

    def step(input_ids, attention_mask, past):
        return model(input_ids, past_key_values=past, attention_mask=attention_mask, use_cache=True)

    feeds = []
    for batch, length in SIZES:
        ids, mask = text(batch, length).values()
        feeds.append([ids[:, -1:], mask, [x.numpy() for x in model(ids[:, :-1]).past_key_values]])
    specs = [*tokens("ids", "mask").values(), [tf.TensorSpec([2, None, 12, None, 64])] * 12]
    check(step, specs, feeds, tmp_path)


def test_t5(tmp_path):
    feeds = [[text(batch, n) | {"decoder_input_ids": ints(batch, n // 2, low=0, high=999)}] for batch, n in SIZES]
    check(load("google-t5/t5-small"), [tokens(*feeds[0][0])], feeds, tmp_path)


def test_whisper(tmp_path):
    feeds = [
        [{"input_features": floats(batch, 80, 3000, low=-1, high=1), "decoder_input_ids": text(batch, n)["input_ids"]}]
        for batch, n in SIZES
    ]
    specs = tokens("decoder_input_ids") | {"input_features": tf.TensorSpec([None, 80, 3000])}
    check(load("openai/whisper-tiny"), [specs], feeds, tmp_path)


def test_vit(tmp_path):
    feeds = [[floats(batch, 3, 224, 224)] for batch in (1, 2)]
    check(load("google/vit-base-patch16-224"), [tf.TensorSpec([None, 3, 224, 224])], feeds, tmp_path)


def test_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in {code_of(page.read_text().partition("## KerasHub")[0]) for page in PAGES}:
        run_code(code, tmp_path / "examples.py")
