import pytest

from tests.pretrained.support import PAGES, check
from tests.support import code_of, floats, run_code

pytestmark = pytest.mark.pretrained


def load(name, **options):
    import keras_hub

    return keras_hub.models.Backbone.from_preset(f"hf://{name}", **options)


def test_resnet(tmp_path):
    feeds = [[floats(1, 224, 224, 3)], [floats(2, 97, 160, 3)]]
    check(load("timm/resnet18.a1_in1k"), None, feeds, tmp_path)


def test_dinov2(tmp_path):
    model = load("facebook/dinov2-small", image_shape=(224, 224, 3))
    check(model, None, [[{"images": floats(batch, 224, 224, 3)}] for batch in (1, 2)], tmp_path)


def test_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in {code_of(page.read_text().partition("## KerasHub")[2]) for page in PAGES}:
        run_code(code, tmp_path / "examples.py")
