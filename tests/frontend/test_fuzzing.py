"""Mutated files of every format. Each converts or gets a `ConversionError`, and none runs code or writes a file."""

import json
import random
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import keras
import pytest
import tensorflow as tf
import tf_keras
import torch

import yobx
from tests.tensorflow.loading.test_saved_models import dense, save, vocabulary_table
from tests.tensorflow.tf1.support import frozen, network, old_session
from yobx.frontend.identification import identify
from yobx.tensorflow.internals import SavedModel

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

KERAS_FILES = ("3.keras", "3.h5", "2.keras", "2.h5")
FILES = (*KERAS_FILES, "graph.pb", "graph.pbtxt", "saved/saved_model.pb", "program.pt2")
MARKER = "marker"
CODE = f"open({MARKER!r}, 'w').close()"
TEXTS = [
    *(CODE, f"Integer({CODE} or 1)", f'a") or {CODE} or f("', f"x={CODE}", MARKER, f"../{MARKER}", ""),
    *("exec", "eval", "open", "mkdir", "builtins", "os", "function", "lambda", "raw", "__lambda__", "__typespec__"),
    *("Lambda", "TFOpLambda", "TensorFlowOpLayer", "io.write_file", "io.gfile.mkdir", "keras.utils", "get_file"),
    *("torch.os.mkdir", "torch.ops.aten.from_file.default", "collections.defaultdict"),
]
VALUES = [
    *(*TEXTS, None, True, -1, 2**70, 0.5, [], {}, [[["_CONSTANT_VALUE", -1, CODE, {}]]]),
    {"module": "builtins", "class_name": "function", "config": "sin", "registered_name": "exec"},
    {"module": "os", "class_name": "function", "config": "mkdir", "registered_name": "mkdir"},
    {"as_expr": {"expr_str": f"Integer({CODE} or 1)", "hint": {"as_int": 2}}},
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for version, k in (("3", keras), ("2", tf_keras)):
        x = k.Input((3,))
        model = k.Model(x, k.layers.Activation(tf.sin)(k.layers.Dense(2, "relu")(x) * 2))
        for suffix in (".keras", ".h5"):
            model.save(str(folder / f"{version}{suffix}"))
    with old_session() as session:
        graph_def = frozen(session, network()[2])
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    (folder / "graph.pbtxt").write_text(str(graph_def))
    (folder / "words.txt").write_text("oak\n")
    writer = tf.function(lambda: [tf.io.write_file(MARKER, "text"), 0][1], [], autograph=False)
    save(folder / "saved", dense, table=vocabulary_table(folder / "words.txt"), writer=writer)
    program = torch.export.export(
        torch.nn.Linear(3, 2), (torch.ones(2, 3),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    torch.export.save(program, folder / "program.pt2")
    return folder


@pytest.fixture
def copies(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "copies"))


def converts(path):
    with suppress(yobx.ConversionError):
        yobx.to_onnx(path).verify(locate=False)
    assert not Path(MARKER).exists() and not Path("..", MARKER).exists()


def with_other_bytes(data, rng):
    data = bytearray(data[: rng.randrange(len(data)) + 1] if rng.random() < 0.2 else data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        reach = rng.choice([16, 400, len(data)])  # Formats are told by their start, and archives by their end.
        data[rng.choice([1, -1]) * rng.randrange(min(reach, len(data)))] = rng.randrange(256)
    return data


@pytest.mark.parametrize("name", FILES)
def test_other_bytes(originals, copies, monkeypatch, name):
    monkeypatch.setattr("yobx.frontend.identification.HDF5_SECONDS", 5)
    for seed in range(300 if name.endswith(".h5") else 2000):
        Path(name).write_bytes(with_other_bytes((originals / name).read_bytes(), random.Random(seed)))
        with suppress(yobx.ConversionError):
            identify(name)
        if seed < 100:
            converts(name)


def slots(item):
    for key, value in item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, list) else ():
        yield item, key
        yield from slots(value)


def with_other_fields(text, rng):
    content = json.loads(text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        holder, key = rng.choice(list(slots(content)))
        if isinstance(holder, dict) and rng.random() < 0.2:
            holder[rng.choice([*TEXTS, "module", "registered_name", "metadata"])] = holder.pop(key)
        else:
            holder[key] = json.loads(json.dumps(rng.choice(TEXTS if isinstance(holder[key], str) else VALUES)))
    return json.dumps(content)


@pytest.mark.parametrize("name", [*KERAS_FILES, "program.pt2"])
def test_other_fields(originals, copies, name):
    for rng in map(random.Random, range(300)):
        if name.endswith(".h5"):
            with h5py.File(shutil.copy(originals / name, name), "r+") as file:
                file.attrs["model_config"] = with_other_fields(file.attrs["model_config"], rng)
        else:
            with zipfile.ZipFile(originals / name) as old, zipfile.ZipFile(name, "w") as new:
                chosen = rng.choice([x for x in old.namelist() if x.endswith(("model.json", "config.json"))])
                for member in old.namelist():
                    is_changed = member == chosen and len(old.read(member)) > 20
                    new.writestr(member, with_other_fields(old.read(member), rng) if is_changed else old.read(member))
        converts(name)


def test_other_objects(originals, copies):
    """Each mutation points an edge, or a call, at another object or function, such as the one that writes."""
    methods = [*dir(tf.saved_model.experimental.TrackableResource), *dir(tf.Variable), "signatures", "serving_default"]
    for rng in map(random.Random, range(400)):
        proto = SavedModel.FromString((originals / "saved/saved_model.pb").read_bytes())
        objects, functions = (
            proto.meta_graphs[0].object_graph_def.nodes,
            proto.meta_graphs[0].graph_def.library.function,
        )
        (writer,) = (child.node_id for child in objects[0].children if child.local_name == "writer")
        holder, target = rng.choice(objects), rng.choice([writer, rng.randrange(len(objects))])
        match rng.randrange(4):
            case 0:
                holder.children.add(local_name=rng.choice(methods), node_id=target)
            case 1:
                rng.choice([child for node in objects for child in node.children]).node_id = target
            case 2:
                saveable = holder.saveable_objects[rng.choice(["table", ""])]
                saveable.save_function, saveable.restore_function = rng.sample([target, writer], 2)
            case 3:
                node = rng.choice([node for function in functions for node in function.node_def])
                name = rng.choice(functions).signature.name
                setattr(*((node.attr["f"].func, "name") if "f" in node.attr else (node, "op")), name)
        Path("saved/saved_model.pb").write_bytes(proto.SerializeToString())
        converts("saved")
