"""A few bytes can declare tensors that fit in no memory."""

import pytest

import yobx
from tests.tflite.support import constant, convert, file_of, options, single_op, tensor
from yobx.tflite.graph import Op

SIDE = 100_000


def many_states():
    x, states = tensor((1,)), [tensor((2**28,), is_variable=True) for _ in range(50)]
    return file_of([x], [y := tensor()], [Op("ADD_N", [x, *states], [y], options("AddN"))])


@pytest.mark.parametrize(
    ("make", "what"),
    [
        (lambda: single_op("NEG", [tensor((SIDE, None, SIDE))], tensor()), "the inputs"),
        (lambda: single_op("FILL", [constant([SIDE, SIDE]), constant(1.0)], tensor()), "its result"),
        (lambda: single_op("TILE", [tensor((1, 1)), constant([SIDE, SIDE])], tensor()), "its result"),
        (many_states, "the model's state"),
    ],
)
def test_a_huge_tensor_is_refused(make, what):
    with pytest.raises(yobx.ConversionError, match=f"{what}.* limit is 2 GiB"):
        convert(make())
