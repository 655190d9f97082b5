"""Writes TensorFlow.js models as its converter does, and runs them in TensorFlow.js."""

import base64
import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf
from google.protobuf import json_format

_NARROWER = {"int64": "int32", "float64": "float32", "float16": "float32", "uint8": "int32"}


def as_in_tfjs(array):
    """Returns an array in the nearest of the few dtypes that TensorFlow.js has."""
    return array.astype(_NARROWER.get(array.dtype.name, array.dtype))


def stored(name, array, quantization=None):
    """Returns a weight's entry in the manifest, and its bytes."""
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    entry = {"name": name, "shape": list(array.shape)}
    if array.dtype == object:
        return entry | {"dtype": "string"}, b"".join(len(x).to_bytes(4, "little") + x for x in array.flat)
    array = as_in_tfjs(array)
    entry["dtype"] = array.dtype.name
    if quantization is None or array.dtype != np.float32 or array.size < 2:
        return entry, array.tobytes()
    if quantization == "float16":
        return entry | {"quantization": {"dtype": "float16"}}, array.astype("float16").tobytes()
    low, scale = float(array.min()), float(np.ptp(array)) / np.iinfo(quantization).max or 1
    entry["quantization"] = {"dtype": quantization, "min": low, "scale": scale}
    return entry, np.round((array - low) / scale).astype(quantization).tobytes()


def write_model(path, topology, *groups, shard_bytes=101, **entries):
    """Writes a model. Each group is a list of what `stored` returns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    manifest = []
    for number, group in enumerate(groups, 1):
        content = b"".join(data for _, data in group)
        starts = range(0, len(content), shard_bytes)
        names = [f"group{number}-shard{index + 1}of{len(starts)}.bin" for index in range(len(starts))]
        for name, start in zip(names, starts, strict=True):
            path.with_name(name).write_bytes(content[start : start + shard_bytes])
        manifest.append({"paths": names, "weights": [entry for entry, _ in group]})
    path.write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest, **entries}))
    return path


def without_weights(graph_def, quantization=None):
    """Returns a graph as JSON, and the weights that were taken out of it."""
    graph_def = type(graph_def).FromString(graph_def.SerializeToString())
    nodes = list(graph_def.node)
    for function in graph_def.library.function:
        constants = {node.name for node in function.node_def if node.op == "Const"}
        for node in function.node_def:
            prefix = f"{function.signature.name}/"
            node.input[:] = [prefix + x if x.partition(":")[0] in constants else x for x in node.input]
            node.name = prefix + node.name if node.op == "Const" else node.name
        nodes += function.node_def
    weights = []
    for node in (node for node in nodes if node.op == "Const"):
        tensor = node.attr["value"].tensor
        weights.append(stored(node.name, tf.make_ndarray(tensor), quantization))
        for field, _ in tensor.ListFields():
            if field.name not in ("dtype", "tensor_shape"):
                tensor.ClearField(field.name)
    return json_format.MessageToDict(graph_def), weights


def signature_of(inputs, outputs):
    sides = {"inputs": inputs, "outputs": outputs}
    return {side: {key: {"name": name} for key, name in tensors.items()} for side, tensors in sides.items()}


def write_graph(path, graph_def, quantization=None, **entries):
    return write_model(path, *without_weights(graph_def, quantization), **entries)


def write_layers(path, model, quantization=None):
    """Writes a Keras model by way of an HDF5 file, whose config and names the converter copies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(hdf5 := path.with_name("keras.h5"))
    with h5py.File(hdf5) as file:
        topology = {
            "keras_version": file.attrs["keras_version"],
            "model_config": json.loads(file.attrs["model_config"]),
        }
        weights = [
            stored(name.removesuffix(":0"), group[name][()], quantization)
            for group in file["model_weights"].values()
            for name in group.attrs["weight_names"]
        ]
    hdf5.unlink()
    return write_model(path, topology, weights, shard_bytes=4001)


def edit(path, change):
    """Calls `change` on the contents of a model's JSON file, and writes them back."""
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    return path


def node(name, op, *inputs, **attributes):
    """Returns a NodeDef in JSON. An attribute is a string, a list, a number, or its own JSON."""
    return {"name": name, "op": op, "input": inputs, "attr": {key: _attribute(x) for key, x in attributes.items()}}


def _attribute(value):
    if isinstance(value, list):
        (field,) = {field for x in value for field in _attribute(x)}
        return {"list": {field: [_attribute(x)[field] for x in value]}}
    if isinstance(value, str):
        return {"s": base64.b64encode(value.encode()).decode()}
    return value if isinstance(value, dict) else {{bool: "b", int: "i", float: "f"}[type(value)]: value}


def placeholder(name, *shape, dtype="DT_FLOAT"):
    return node(name, "Placeholder", dtype={"type": dtype}, shape={"shape": {"dim": [{"size": x} for x in shape]}})


def write_nodes(path, nodes, weights, **entries):
    """Writes a graph with as few attributes as TensorFlow.js needs. `weights` maps names to arrays."""
    topology = {"node": [*(node(name, "Const") for name in weights), *nodes], "versions": {}}
    return write_model(path, topology, [stored(*pair) for pair in weights.items()], **entries)


def run_in_tfjs(packages, folder, jobs):
    """Runs each job of `oracle.js`. Returns for each the outputs of its feeds, or else the error."""
    encoded = [job | {"path": str(job["path"]), "feeds": [list(map(_encode, x)) for x in job["feeds"]]} for job in jobs]
    (folder / "jobs.json").write_text(json.dumps(encoded))
    command = ["node", Path(__file__).with_name("oracle.js"), folder / "jobs.json", folder / "answers.json"]
    subprocess.run(command, env=os.environ | {"NODE_PATH": str(packages)}, check=True, capture_output=True)
    answers = json.loads((folder / "answers.json").read_text())
    return [answer.get("error") or [list(map(_decode, x)) for x in answer["results"]] for answer in answers]


def _encode(array):
    if array.dtype == object:
        return {"dtype": "string", "shape": array.shape, "data": array.ravel().tolist()}
    entry, content = stored("", array)
    return entry | {"data": base64.b64encode(content).decode()}


def _decode(tensor):
    if tensor["dtype"] == "string":
        return np.array(tensor["data"], object).reshape(tensor["shape"])
    return np.frombuffer(base64.b64decode(tensor["data"]), tensor["dtype"]).reshape(tensor["shape"])
