"""The forms in which files store their graphs and weights, and files that are damaged."""

import sys
import zipfile

import flatbuffers
import numpy as np
import pytest

import yobx
from tests.support import assert_same, floats, ints, run
from tests.tflite.loading.files import dense_layer, new_buffer, offsets, packed, unpacked
from tests.tflite.support import OPTIMIZED, LiteRT, check, constant, convert, file_of, options, single_op, tensor
from yobx.tflite.graph import Graph, Op
from yobx.tflite.schema import tables

DENSE, CSR = tables.DimensionType.DENSE, tables.DimensionType.SPARSE_CSR


def compressed(segments, indices, dtype=np.int32):
    name = f"{np.dtype(dtype).name.capitalize()}Vector"
    kind, vector = getattr(tables.SparseIndexVector, name), getattr(tables, f"{name}T")
    return tables.DimensionMetadataT(
        CSR, 0, kind, vector(np.array(segments, dtype)), kind, vector(np.array(indices, dtype))
    )


def sparse_model(shape, values, levels, order=None, blocked=None):
    """A model that returns its sparse weight, which is its first tensor."""
    weight = constant(values, scale=0.5 if values.dtype == np.int8 else None)
    dense = tensor(shape, weight.type, 0.5 if values.dtype == np.int8 else None)
    x, y = tensor(()), tensor(shape)
    widened = dense if values.dtype == np.float32 else tensor(shape)
    ops = [Op("DENSIFY", [weight], [dense]), *([Op("DEQUANTIZE", [dense], [widened])] * (widened is not dense))]
    model = unpacked(file_of([x], [y], [*ops, Op("ADD", [widened, x], [y], options("Add"))]))
    stored = model.subgraphs[0].tensors[1]
    levels = [tables.DimensionMetadataT(DENSE, level) if isinstance(level, int) else level for level in levels]
    stored.shape, stored.sparsity = shape, tables.SparsityParametersT(order or [*range(len(levels))], blocked, levels)
    return packed(model)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(
    ("shape", "count", "levels", "order", "blocked"),
    [
        ((3, 4), 3, [3, compressed([0, 2, 2, 3], [0, 3, 1], np.uint8)], None, None),
        ((3, 4), 3, [compressed([0, 2], [1, 3], np.uint16), compressed([0, 1, 3], [2, 0, 1])], [1, 0], None),
        ((4, 6), 18, [2, compressed([0, 1, 3], [1, 0, 1]), 2, 3], None, [0, 1]),
        ((4, 1, 1, 8), 8, [4, 1, 1, compressed([0, 1, 1, 1, 2], [1, 0]), 4], None, [3]),
    ],
    ids=["rows", "columns", "blocks", "convolution"],
)
def test_sparse_weights(dtype, shape, count, levels, order, blocked):
    check(sparse_model(shape, np.arange(1, count + 1, dtype=dtype), levels, order, blocked), [np.float32(1)])


@pytest.mark.parametrize(
    ("shape", "levels", "reason"),
    [
        ((2, 4), [2, compressed([0, 1, 2], [0, 4])], "out of range"),
        ((2, 4), [2, compressed([0, 1, 2], [0, -1])], "out of range"),
        ((2, 4), [2, compressed([0, 2, 1], [0, 1])], "out of range"),
        ((2, 4), [2, compressed([0, 2, 3], [0, 1, 2])], "needs 12 bytes"),
        ((2, 4), [2], "each of its axes"),
        ((2**28, 1), [2**28, compressed([0, 1, 2], [0, 0])], "fewer values"),
        ((2, 2**30), [2, compressed([0, 1, 2], [0, 1])], "limit is 2 GiB"),
    ],
)
def test_damaged_sparse_weights(shape, levels, reason):
    with pytest.raises(yobx.ConversionError, match=reason):
        convert(sparse_model(shape, floats(2), levels))


def test_int4_has_its_first_element_in_the_low_bits():
    model = unpacked(single_op("DEQUANTIZE", [constant(np.zeros(5, np.int8), "INT4", scale=0.5)], tensor((5,))))
    model.subgraphs[0].tensors[0].buffer = new_buffer(model, b"\x87\xf1\x03")
    assert_same(run(check(packed(model), []).proto), [np.array([3.5, -4, 0.5, -0.5, 1.5], "f")])


def test_strings():
    words = constant(np.array([b"", "naïve".encode(), b"b"][::-1], object))
    content = single_op("GATHER", [words, tensor((None,), "INT32")], tensor((None,), "STRING"), options("Gather"))
    indices = np.array([1, 2, 0], np.int32)
    assert run(convert(content).proto, indices)[0].tolist() == [x.decode() for x in LiteRT(content)(indices)[0]]


def test_a_buffer_behind_the_flatbuffer():
    model = dense_layer()
    data = bytes(model.buffers[1].data)
    model.buffers[1] = tables.BufferT(offset=2048, size=len(data))
    check(content := packed(model).ljust(2048, b"\0") + data)
    with pytest.raises(yobx.ConversionError, match="ends after the end of the file"):
        convert(content[:-1])


def old_opcodes(model):
    model.operatorCodes[0].builtinCode = 0


def scales_on_floats(model):
    model.subgraphs[0].tensors[0].quantization = tables.QuantizationParametersT([0.0], [6.0], [0.1], [5])


def unused_parts(model):
    odd = tables.QuantizationParametersT(scale=[-1.0], zeroPoint=[999])
    tensors = [
        tables.TensorT([2], tables.TensorType.INT8, quantization=odd),
        tables.TensorT([], tables.TensorType.VARIANT),
    ]
    model.subgraphs[0].tensors += tensors
    model.subgraphs.append(tables.SubGraphT(tensors, [], [0], []))


def nameless_tensors_with_empty_buffers(model):
    for stored in model.subgraphs[0].tensors:
        model.buffers.append(tables.BufferT())
        stored.name, stored.buffer = None, stored.buffer or len(model.buffers) - 1


@pytest.mark.parametrize("edit", [old_opcodes, scales_on_floats, unused_parts, nameless_tensors_with_empty_buffers])
def test_what_litert_accepts(edit):
    edit(model := dense_layer())
    assert check(packed(model)).verify().ok


def test_a_tensor_that_is_written_twice():
    x, a, b, y = (tensor((3,)) for _ in range(4))
    ops = [Op("NEG", [x], [a]), Op("EXP", [a], [b]), Op("SIN", [b], [a]), Op("SUB", [a, b], [y], options("Sub"))]
    assert check(file_of([x], [y, a], ops), kernels=OPTIMIZED).verify(locate=True).ok


def test_a_reshape_whose_second_input_has_no_contents():
    x, y = tensor((2, 3)), tensor((3, 2))
    check(file_of([x], [y], [Op("RESHAPE", [x, tensor((), "INT32")], [y], options("Reshape", newShape=[3, 2]))]))


def test_a_bias_whose_scale_is_not_finite():
    weights = constant(ints(2, 1, 1, 3, dtype=np.int8), scale=[0.1, 0.2])
    inputs = [tensor((1, 2, 2, 3), "INT8", 0.1), weights, constant([5, 9], scale=[0.01, np.inf])]
    check(single_op("CONV_2D", inputs, tensor((), "INT8", 0.5), options("Conv2D", strideH=1, strideW=1)))


def setting(path, value):
    """Returns the dense layer's file with one attribute changed."""
    *steps, last = path.split(".")
    owner = model = dense_layer()
    for step in steps:
        owner = owner[int(step)] if step.isdigit() else getattr(owner, step)
    setattr(owner, last, value)
    return packed(model)


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("version", 2, "version 2"),
        ("subgraphs", [], "no graph"),
        ("subgraphs.0.inputs", [7], "tensor 7"),
        ("subgraphs.0.inputs", [0, 0], "input 'x' twice"),
        ("subgraphs.0.inputs", [], "nothing computes the tensor 'x'"),
        ("subgraphs.0.outputs", [-2], "tensor -2"),
        ("subgraphs.0.operators.0.opcodeIndex", 3, "operator code 3"),
        ("subgraphs.0.operators.0.outputs", [2], "overwrites the stored tensor"),
        ("subgraphs.0.tensors.1.buffer", 9, "buffer 9"),
        ("subgraphs.0.tensors.1.shape", [2**30, 2**30], "and has 48"),
        ("subgraphs.0.tensors.1.shape", [1] * 99, "99 axes"),
        ("subgraphs.0.tensors.1.externalBuffer", 1, "in another file"),
        ("subgraphs.0.tensors.0.type", 99, "type number 99"),
        ("operatorCodes.0.builtinCode", 9999, "BUILTIN_9999"),
    ],
)
def test_damage_is_named(path, value, reason):
    with pytest.raises(yobx.ConversionError, match=reason):
        convert(setting(path, value))


def test_every_truncation_is_refused():
    content = packed(dense_layer()).rstrip(b"\0")
    for size in range(0, len(content), 5):
        with pytest.raises(yobx.ConversionError, match=r"cut short|is empty|is not a model"):
            convert(content[:size])


def test_a_file_without_the_identifier_is_refused_as_in_litert():
    content = packed(dense_layer(), identifier=None)
    with pytest.raises(ValueError, match=r"identifier|not a valid Flatbuffer"):
        LiteRT(content)
    with pytest.raises(yobx.ConversionError, match="is not a model that yobx reads"):
        convert(content)


def test_a_subgraph_that_calls_itself():
    x, y, condition = tensor((), "BOOL"), tensor((), "BOOL"), tensor((), "BOOL")
    branches = options("If", thenSubgraphIndex=1, elseSubgraphIndex=1)
    inner = Graph([condition], [z := tensor((), "BOOL")], [Op("IF", [condition, condition], [z], branches)])
    with pytest.raises(yobx.ConversionError, match="calls itself"):
        convert(file_of([x], [y], [Op("IF", [x, x], [y], branches)], [inner]))


def test_offsets_that_all_point_to_one_table():
    """The file has 30 kB, and describes 3,000 subgraphs of 3,000 tensors, each with a name of 3 kB."""
    builder = flatbuffers.Builder()
    tensors = offsets(builder, [tables.TensorT(name="n" * 3000).Pack(builder)] * 3000)
    tables.SubGraphStart(builder)
    tables.SubGraphAddTensors(builder, tensors)
    subgraphs = offsets(builder, [tables.SubGraphEnd(builder)] * 3000)
    tables.ModelStart(builder)
    tables.ModelAddVersion(builder, 3)
    tables.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(tables.ModelEnd(builder), file_identifier=b"TFL3")
    with pytest.raises(yobx.ConversionError, match="the same parts over and over"):
        convert(bytes(builder.Output()))


def test_tensors_that_share_a_buffer_share_a_weight():
    """Apart, the weights would take 2.4 GiB."""
    x, size, ops = tensor((1,)), 2**22, []
    y = x
    for _ in range(150):
        wide = tensor((size,))
        ops += (
            Op("DEQUANTIZE", [constant(np.ones(1, np.float16))], [wide]),
            Op("ADD", [y, wide], [y := tensor((size,))], options("Add")),
        )
    model = unpacked(file_of([x], [y], ops))
    shared = new_buffer(model, floats(size, dtype=np.float16))
    for stored in model.subgraphs[0].tensors:
        if stored.buffer:
            stored.shape, stored.buffer = [size], shared
    assert convert(packed(model)).exported_model.nbytes < 5 * size


def test_a_bundle_names_the_models_inside(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "hands.task", "w") as archive:
        archive.writestr("detector.tflite", packed(dense_layer()))
    # MediaPipe pads the start of a bundle, so that the models inside are aligned.
    for padding in (b"", b"\0\0"):
        path.write_bytes(padding + path.read_bytes())
        with pytest.raises(yobx.ConversionError, match=r"unzip it, and convert each of \['detector.tflite'\]"):
            yobx.to_onnx(path)


def test_a_git_lfs_pointer():
    with pytest.raises(yobx.ConversionError, match="git lfs pull"):
        convert(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")


def test_the_missing_extra_is_named(monkeypatch):
    content = packed(dense_layer())
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(yobx.ConversionError, match=r"extra \[tflite\]"):
        convert(content)


def test_the_bytes_of_a_model_are_a_source():
    content, x = single_op("NEG", [tensor((None, 2))], tensor((None, 2))), floats(3, 2)
    converted = yobx.to_onnx(content)
    assert_same(run(converted.proto, x), [-x])
    assert yobx.verify(bytearray(content), converted.proto, feeds=[[x]], dequantize=True).ok
    with pytest.raises(yobx.ConversionError, match="the TFLite model is cut short"):
        yobx.to_onnx(content[:40])
