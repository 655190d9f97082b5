import io
import json
import os
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from typer.testing import CliRunner

import yobx
from tests.support import assert_same, ports, run
from tests.torch.oracle import Module, alive, expected, rand
from yobx.cli import app


def function(self, x):
    self.calls += 1
    y = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))
    y[0] *= 2
    return {
        "scores": self.layer(y)[::2].tanh() * x.shape[0] ** 0.5 + self.calls,
        "places": torch.einsum("ab->ba", x).gt(0).nonzero(),
    }


def model():
    return alive(Module(function, layer=nn.Linear(3, 2), calls=torch.tensor(0)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.pt2"
    torch.export.save(export(model(), (rand(4, 3),), dynamic_shapes=(({0: Dim.AUTO},),)), path)
    return path


def convert(*arguments):
    return CliRunner().invoke(app, ["convert", *map(str, arguments)])


def test_the_command_converts_a_file(saved, tmp_path):
    result = convert(saved, "-o", output := tmp_path / "model.onnx")
    assert result.exit_code == 0 and "Parity: matches" in result.output, result.output
    state = np.load(tmp_path / "model.onnx.state.npz")["calls_in"]
    for x in (rand(3, 3), rand(7, 3)):
        assert_same(run(output, x, state)[:2], expected(model(), [x]))
    assert yobx.verify(saved, output).ok


def test_a_file_is_known_by_its_content(saved, tmp_path):
    (renamed := tmp_path / "weights.bin").write_bytes(saved.read_bytes())
    assert list(ports(yobx.to_onnx(renamed).proto.graph.output)) == ["scores", "places", "calls_out"]


def changed(saved, path, changes):
    """Copies an archive to `path`. `changes` maps the end of a record's name to a function that rewrites the record."""
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            change = next((change for end, change in changes.items() if name.endswith(end)), bytes)
            copy.writestr(name, change(source.read(name)))
    return path


def pickled(marker):
    """Returns a pickle that creates the folder `marker` when it is loaded."""

    class Marking:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    torch.save(((Marking(),), {}), buffer := io.BytesIO())
    return buffer.getvalue()


def replacing(old, new):
    """Returns a change that replaces the first `old` in a record."""

    def change(data):
        assert old.encode() in data
        return data.replace(old.encode(), new.encode(), 1)

    return change


def in_an_expression(marker):
    """Returns the changes that make a shape expression create the folder `marker`."""

    def change(data):
        start = '"expr_str": "'
        return replacing(start, f"{start}__import__('os').makedirs('{marker}', exist_ok=True) or ")(data)

    return {"models/model.json": change}


#: For each place where a file could hold code, a function from a marker's path to the changes that put code there.
CODE = {
    "sample inputs": lambda marker: {"sample_inputs/model.pt": lambda data: pickled(marker)},
    "a weight": lambda marker: {
        "weights_config.json": replacing('"use_pickle": false', '"use_pickle": true'),
        "weight_0": lambda data: pickled(marker),
    },
    "an expression": in_an_expression,
    "a string in an expression": lambda marker: {
        "models/model.json": replacing('"expr_str": "', f'"expr_str": "Abs(\'open(\\"{marker}\\", \\"w\\")\') + ')
    },
    "a target": lambda marker: {"models/model.json": replacing("torch.ops.aten.tanh.default", "torch.os.system")},
    "an op that reads files": lambda marker: {
        "models/model.json": replacing("aten.tanh.default", "aten.from_file.default")
    },
    "a name": lambda marker: {
        "models/model.json": replacing('"name": "self"', f"\"name\": \"x=open('{marker}', 'w')\"")
    },
    "a parameter's name": lambda marker: {"models/model.json": replacing("layer.bias", 'layer.\\") + f(\\"')},
    "a nest": lambda marker: {"models/model.json": replacing("builtins.dict", "collections.defaultdict")},
}


@pytest.mark.parametrize("place", CODE)
def test_code_in_a_file_is_refused_and_does_not_run(place, saved, tmp_path):
    marker, output = tmp_path / "ran", tmp_path / "model.onnx"
    output.write_text("earlier")
    result = convert(changed(saved, tmp_path / "model.pt2", CODE[place](marker)), "-o", output)
    assert result.exit_code == 1 and "--trust-code" in result.output, result.output
    assert not marker.exists() and output.read_text() == "earlier"


@pytest.mark.parametrize("name", ["metadata", "target", "name", "expr_str", "guards_code"])
def test_a_field_is_audited_by_its_place_whatever_a_value_is_called(name, tmp_path):
    module = type("Named", (nn.Module,), {"forward": eval(f"lambda self, {name}: {name} + 1")})()
    torch.export.save(export(module, (rand(2),)), path := tmp_path / "model.pt2")
    assert_same(run(yobx.to_onnx(path).proto, rand(2)), [rand(2).numpy() + 1])

    def change(data):
        content, code = json.loads(data), f"Integer(open({str(tmp_path / 'ran')!r}, 'w').write('xx'))"
        size = {"as_expr": {"expr_str": code, "hint": {"as_int": 2}}}
        content["graph_module"]["graph"]["tensor_values"][name]["sizes"] = [size]
        return json.dumps(content)

    with pytest.raises(yobx.ConversionError, match=r"(?s)--trust-code.*\n +trust_code=True$"):
        yobx.to_onnx(changed(path, tmp_path / "other.pt2", {"models/model.json": change}))
    assert not (tmp_path / "ran").exists()


def test_a_trusted_file_runs_its_code(saved, tmp_path):
    path = changed(saved, tmp_path / "model.pt2", in_an_expression(marker := tmp_path / "ran"))
    assert convert(path, "-o", tmp_path / "model.onnx", "--trust-code").exit_code == 0 and marker.exists()


def test_the_guards_of_a_file_never_run(saved, tmp_path):
    def change(data):
        return json.dumps(json.loads(data) | {"guards_code": [f"open('{marker}', 'w')"]})

    marker = tmp_path / "ran"
    assert yobx.to_onnx(changed(saved, tmp_path / "model.pt2", {"models/model.json": change})).verify().ok
    assert not marker.exists()


@pytest.mark.parametrize("content", ["empty", "cut short", "torch.save", "bad graph"])
def test_a_file_that_is_no_program(content, saved, tmp_path):
    path = tmp_path / "model.pt2"
    path.write_bytes(saved.read_bytes()[: 900 * (content == "cut short")])
    if content == "torch.save":
        torch.save(nn.Linear(2, 2), path)
    if content == "bad graph":
        changed(saved, path, {"models/model.json": lambda data: b"{}"})
    result = convert(path, "-o", tmp_path / "model.onnx")
    assert result.exit_code == 1 and "model.pt2" in result.output and "unexpected" not in result.output, result.output
