"""A damaged file converts or is refused. Nothing else may happen."""

import random
import struct

import pytest
from typer.testing import CliRunner

import yobx
from tests.support import floats
from tests.tflite.loading.files import dense_layer, model_card, with_archive, with_entries
from tests.tflite.loading.test_reader import compressed, sparse_model
from tests.tflite.ops.test_custom_ops import detector
from tests.tflite.support import constant, file_of, options, tensor
from yobx.cli import app
from yobx.tflite.graph import Graph, Op

WORDS = [0, 1, 2, 3, -1, -2, 255, 65536, 2**31 - 1, -(2**31)]


def quantized_network():
    x, a, b, y = (
        tensor(shape, "INT8", 0.1, 1) for shape in [(None, 5, 5, 2), (None, 3, 3, 2), (None, 1, 1, 2), (None, 2)]
    )
    weights = constant((floats(2, 3, 3, 2) * 30).astype("i1"), scale=[0.01, 0.02])
    steps = {"padding": 1, "strideH": 1, "strideW": 1}
    ops = [
        Op("CONV_2D", [x, weights, constant([1, 2], scale=[0.001, 0.002])], [a], options("Conv2D", **steps)),
        Op("MAX_POOL_2D", [a], [b], options("Pool2D", filterHeight=3, filterWidth=3, **steps)),
        Op("RESHAPE", [b, constant([-1, 2])], [y]),
    ]
    return file_of([x], [y], ops)


def branches_with_state():
    x, condition, old, y, handle = tensor((2,)), tensor((), "BOOL"), tensor((2,)), tensor((2,)), tensor((), "RESOURCE")
    bodies = [Graph([a := tensor((2,))], [b := tensor((2,))], [Op(name, [a], [b])]) for name in ("NEG", "ABS")]
    ops = [
        Op("VAR_HANDLE", [], [handle], options("VarHandle", sharedName="v")),
        Op("READ_VARIABLE", [handle], [old]),
        Op("ASSIGN_VARIABLE", [handle, x], []),
        Op("IF", [condition, old], [y], options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)),
    ]
    return file_of([x, condition], [y], ops, bodies)


def sound_files():
    return [
        with_archive(with_entries(dense_layer(), TFLITE_METADATA=model_card()), {"labels.txt": "cat"}),
        sparse_model((4, 6), floats(18), [2, compressed([0, 1, 3], [1, 0, 1]), 2, 3], None, [0, 1]),
        quantized_network(),
        branches_with_state(),
        detector(quantized=True),
    ]


def damaged(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        if rng.random() < 0.5:
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        else:
            struct.pack_into("<i", data, 4 * rng.randrange(len(data) // 4), rng.choice(WORDS))
    return bytes(data)


def damaged_files(folder, seeds):
    files, path = sound_files(), folder / "model.tflite"
    for seed in seeds:
        path.write_bytes(damaged(files[seed % len(files)], random.Random(seed)))
        yield seed, path


@pytest.mark.parametrize("count", [100, pytest.param(5000, marks=pytest.mark.slow)])
def test_converting(tmp_path, count):
    refused = 0
    for _, path in damaged_files(tmp_path, range(count)):
        try:
            yobx.to_onnx(path)
        except yobx.ConversionError:
            refused += 1
    assert 0 < refused < count


@pytest.mark.parametrize("count", [5, pytest.param(300, marks=pytest.mark.slow)])
def test_the_command(tmp_path, count):
    """It runs `verify` too. It calls any error unexpected that is no refusal."""
    for seed, path in damaged_files(tmp_path, range(count)):
        result = CliRunner().invoke(app, ["convert", str(path), "-o", str(tmp_path / "m.onnx")], catch_exceptions=False)
        assert result.exit_code in (0, 1)
        assert "error: unexpected" not in result.stderr, seed
