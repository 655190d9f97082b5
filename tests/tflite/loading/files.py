"""Edits TFLite files through the schema's own objects, to get what yobx's writer never writes."""

import io
import zipfile

import flatbuffers
import numpy as np

from tests.support import floats
from tests.tflite.support import constant, options, single_op, tensor
from yobx.tflite.schema import tables


def unpacked(content):
    return tables.ModelT.InitFromPackedBuf(content, 0)


def packed(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=identifier)
    return bytes(builder.Output())


def new_buffer(model, data):
    """Adds a buffer with the bytes of `data`, and returns its index."""
    model.buffers.append(tables.BufferT(np.frombuffer(bytes(data), np.uint8)))
    return len(model.buffers) - 1


def dense_layer():
    """The model's tensors are x, the weights, the bias and y, in this order."""
    inputs = [tensor((None, 4), name="x"), constant(floats(3, 4)), constant(floats(3))]
    return unpacked(single_op("FULLY_CONNECTED", inputs, tensor((None, 3), name="y"), options("FullyConnected")))


def with_archive(content, files, compression=zipfile.ZIP_STORED):
    """Appends a zip archive, as TFLite's metadata writer does."""
    stream = io.BytesIO(content)
    with zipfile.ZipFile(stream, "a", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


def table(builder, fields):
    """Writes a table from its fields by position: text, a byte, a table, or a list of tables or of floats."""

    def child(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, dict):
            return table(builder, value)
        if isinstance(value[0], float):
            return builder.CreateNumpyVector(np.array(value, np.float32))
        return offsets(builder, [table(builder, item) for item in value])

    children = {position: child(value) for position, value in fields.items() if not isinstance(value, int)}
    builder.StartObject(max(fields, default=0) + 1)
    for position, value in fields.items():
        if position in children:
            builder.PrependUOffsetTRelativeSlot(position, children[position], 0)
        else:
            builder.PrependUint8Slot(position, value, 0)
    return builder.EndObject()


def offsets(builder, items):
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def model_card(labels="labels.txt"):
    """The bytes of a TFLITE_METADATA buffer for a model with one input and one output."""
    image = {0: "image", 3: {0: 2, 1: {0: 1}}, 4: [{0: 1, 1: {0: [127.5], 1: [64.0, 32.0]}}]}
    scores = {0: "scores", 6: [{0: "about.md", 2: 1}, {0: labels, 2: 2}, {0: "de.txt", 2: 2, 3: "de"}]}
    builder = flatbuffers.Builder()
    root = table(builder, {0: "Pets", 1: "Finds pets.", 2: "v2", 3: [{2: [image], 3: [scores]}], 4: "Zoë", 5: "MIT"})
    builder.Finish(root, file_identifier=b"M001")
    return bytes(builder.Output())


def with_entries(model, **entries):
    model.metadata = [tables.MetadataT(name, new_buffer(model, data)) for name, data in entries.items()]
    return packed(model)
