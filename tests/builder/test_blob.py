import ctypes
import gc
import mmap

import numpy as np
import onnx
import pytest

import yobx
from tests.support import assert_same, run
from yobx.builder import GraphBuilder, TensorMaker, for_blob


def numbers():
    return np.arange(12, dtype=np.float32)


def test_a_tensor_shares_an_array_and_takes_its_dtype():
    data = np.arange(6, dtype=np.int16)
    maker = for_blob(data, (2, 3))
    tensor = np.asarray(maker.make_tensor())
    data[4] = -1
    assert isinstance(maker, TensorMaker)
    assert_same([tensor], [np.int16([[0, 1, 2], [3, -1, 5]])])


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview])
def test_bytes_are_float32_by_default(wrap):
    assert_same([for_blob(wrap(numbers().tobytes()), (3, 4)).make_tensor()], [numbers().reshape(3, 4)])


@pytest.mark.parametrize("dtype", [np.int64, "int64", onnx.TensorProto.INT64])
def test_options_set_the_dtype(dtype):
    assert_same([for_blob(np.int64([7, 8]).tobytes(), (2,)).options(dtype=dtype).make_tensor()], [np.int64([7, 8])])


@pytest.mark.parametrize("as_address", [int, ctypes.c_void_p, lambda a: ctypes.cast(a, ctypes.POINTER(ctypes.c_float))])
def test_a_tensor_shares_the_memory_at_an_address(as_address):
    data = numbers()
    tensor = for_blob(as_address(data.ctypes.data), (2, 2)).strides((4, 1)).storage_offset(5).make_tensor()
    assert np.shares_memory(tensor, data)
    assert tensor.tolist() == [[5, 6], [9, 10]]


def test_strides_may_be_zero_or_negative_and_a_tensor_empty_or_scalar():
    assert for_blob(numbers(), (2, 2)).strides(0, -3).storage_offset(4).make_tensor().tolist() == [[4, 1], [4, 1]]
    assert for_blob(numbers(), ()).storage_offset(11).make_tensor().tolist() == 11
    assert for_blob(b"", (0, 3)).make_tensor().shape == for_blob(0, (0, 3)).make_tensor().shape == (0, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: for_blob(numbers(), (13,)),
        lambda: for_blob(numbers(), (12,)).storage_offset(1),
        lambda: for_blob(numbers(), (3, 2)).strides(6, 1),
        lambda: for_blob(numbers(), (12,)).options(dtype=np.float64),
        lambda: for_blob(numbers(), (2,)).strides(-1),
        lambda: for_blob(numbers(), (2, 2)).strides(1),
        lambda: for_blob(numbers(), (-1,)),
        lambda: for_blob(numbers()[::2], (2,)),
        lambda: for_blob(0, (1,)),
        lambda: for_blob(numbers(), (1,)).deleter(print).context(1),
    ],
)
def test_a_bad_view_is_a_value_error(make):
    with pytest.raises(ValueError):
        make().make_tensor()


def test_only_the_cpu_is_a_target():
    assert for_blob(numbers(), (1,)).target_device("cpu").target_device("/device:CPU:0").make_tensor().shape == (1,)
    with pytest.raises(yobx.ConversionError, match="cuda"):
        for_blob(numbers(), (1,)).target_device("cuda:0")


def test_the_deleter_runs_once_after_the_last_view_of_every_tensor():
    data, calls = numbers(), []
    maker = for_blob(data, (3, 4)).deleter(calls.append)
    first, second = maker.make_tensor(), np.asarray(maker.make_tensor()).T[1:]
    del first
    gc.collect()
    assert not calls
    del second
    assert len(calls) == 1
    assert calls[0] is data
    with pytest.raises(ValueError, match="released"):
        maker.make_tensor()


def test_a_context_may_close_an_mmap():
    memory = mmap.mmap(-1, 48)
    tensor = for_blob(memory, (12,)).context(memory, mmap.mmap.close).make_tensor()
    assert not memory.closed
    del tensor
    assert memory.closed


def test_a_builder_holds_the_memory_and_copies_nothing():
    data, calls = numbers(), []
    g = GraphBuilder()
    w = g.make_initializer("w", for_blob(data, (4, 3)).strides(1, 4).context("owner", calls.append).make_tensor())
    g.make_tensor_output(g.op.MatMul(g.make_tensor_input("x", np.float32, (4, 4)), w))
    data[1] = 100
    gc.collect()
    assert not calls
    assert_same(run(g.to_onnx(), np.eye(4, dtype=np.float32)), [data.reshape(3, 4).T])
    del g
    gc.collect()
    assert calls == ["owner"]
