import base64
import json
import zipfile

import pytest
from typer.testing import CliRunner

from tests.tflite.loading.files import dense_layer, model_card, packed, unpacked, with_archive, with_entries
from tests.tflite.support import convert, file_of, options, single_op, tensor
from yobx.builder.metadata import metadata_of
from yobx.cli import app
from yobx.tflite.graph import Op
from yobx.tflite.schema import tables

FILES = {"about.md": "# Pets", "de.txt": "Katze\n\nHund\n", "labels.txt": "cat\n\ndog\n"}


def described(files=FILES, card=None, **keywords):
    return with_archive(with_entries(dense_layer(), TFLITE_METADATA=card or model_card()), files, **keywords)


def test_the_card_and_the_archive_go_into_the_file():
    converted = convert(described(FILES | {"spm.model": b"\0\xff"}), input_names=["pixels"], metadata={"author": "me"})
    found = metadata_of(converted.proto)
    assert json.loads(found.pop("labels")) == ["cat", "", "dog"]
    image = {"name": "image", "color_space": "RGB", "mean": [127.5], "std": [64, 32]}
    assert json.loads(found.pop("inputs")) == {"pixels": image}
    assert json.loads(found.pop("outputs")) == {"y": {"name": "scores", "labels_file": "labels.txt"}}
    assert base64.b64decode(found.pop("file_base64:spm.model")) == b"\0\xff"
    texts = {"name": "Pets", "description": "Finds pets.", "version": "v2", "author": "me", "license": "MIT"}
    assert found == texts | {f"file:{name}": text for name, text in FILES.items()}
    assert not converted.warnings
    assert converted.verify().ok


@pytest.mark.parametrize("text", ["\ufeffcafé\r\na\u2028b\r\n", "café\na\u2028b", "café\ra\u2028b\r"])
def test_labels_as_users_save_them(text):
    content = with_archive(packed(dense_layer()), {"LabelMap.txt": text}, zipfile.ZIP_DEFLATED)
    assert json.loads(metadata_of(convert(content).proto)["labels"]) == ["café", "a\u2028b"]


def test_plain_entries_cannot_set_reserved_keys():
    entries = {"yobx.precision": b"{}", "yobx.target": b"opencv", "quantization": b"none", "table": b"\4\0\0\0\1"}
    content = with_entries(dense_layer(), min_runtime_version=b"1.5.0\0\0\0", **entries)
    assert metadata_of(convert(content).proto) == {"min_runtime_version": "1.5.0"}
    assert metadata_of(convert(content, precision="float16").proto)["min_runtime_version"] == "1.5.0"


def test_scales_go_by_the_names_in_the_onnx_file():
    x, y, old = tensor((2,), "INT8", 0.5, -3, name="x"), tensor((2,), name="y"), tensor((2,), "INT8", 0.5, -3)
    handle = tensor((), "RESOURCE")
    ops = [
        Op("VAR_HANDLE", [], [handle], options("VarHandle", sharedName="last")),
        Op("READ_VARIABLE", [handle], [old]),
        Op("ASSIGN_VARIABLE", [handle, x], []),
        Op("DEQUANTIZE", [old], [y]),
    ]
    content = file_of([x], [y], ops)
    scales = json.loads(metadata_of(convert(content, input_names=["audio"]).proto)["quantization"])
    assert scales == {name: {"scale": 0.5, "zero_point": -3} for name in ("audio", "last_in", "last_out")}
    assert "quantization" not in metadata_of(convert(content, dequantize=True).proto)


def missing_buffer():
    model = dense_layer()
    model.metadata = [tables.MetadataT("TFLITE_METADATA", 99)]
    return packed(model)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: described()[:-30], "the archive"),
        (lambda: described().replace(b"dog", b"fog"), "Bad CRC"),
        (lambda: described({"de.txt": ""}), "names 'labels.txt'"),
        (lambda: described({"labels.txt": "cat".encode("utf-16")}), "not UTF-8"),
        (lambda: described({"labels.txt": bytes(33 << 20)}, compression=zipfile.ZIP_DEFLATED), "limit of 32 MiB"),
        (lambda: described({}, model_card()[:-40]), "TFLITE_METADATA"),
        (missing_buffer, "buffer is missing"),
    ],
)
def test_damaged_metadata_gives_a_warning(make, reason):
    converted = convert(make())
    assert "labels" not in metadata_of(converted.proto)
    assert [reason in warning for warning in converted.warnings] == [True]


def test_inspect_shows_signatures_scales_and_brief_metadata(tmp_path):
    x, y = tensor((1, 4), "INT8", 0.5, -3, name="x"), tensor((1, 4), name="y")
    model = unpacked(single_op("DEQUANTIZE", [x], y))
    model.subgraphs += unpacked(single_op("DEQUANTIZE", [x], y)).subgraphs
    model.signatureDefs = [
        tables.SignatureDefT([tables.TensorMapT("audio", 0)], [tables.TensorMapT(key + "d", 1)], key, index)
        for index, key in enumerate(("encode", "decode"))
    ]
    files = {"labels.txt": "\x1b[2Jcat\n" * 5000} | {f"{number}.txt": "text" for number in range(100)}
    (path := tmp_path / "m.tflite").write_bytes(with_archive(packed(model), files))
    text = CliRunner().invoke(app, ["inspect", str(path), "--target", "onnxruntime"], catch_exceptions=False).stdout
    for part in (
        "Signatures: encode, decode",
        "output decoded",
        "audio: int8[1, 4], scale 0.5, zero point -3",
        "labels",
    ):
        assert part in text
    assert "\x1b" not in text
    assert len(text) < 4000
    text = CliRunner().invoke(app, ["inspect", str(path), "--tensors", "--signature", "encode"]).stdout
    assert "y float32[1, 4], from DEQUANTIZE" in text
