import keras

import yobx
from tests.support import assert_same, floats, ports, run


def test_an_image_that_is_smaller_than_the_crop_is_resized():
    model = keras.Sequential([keras.Input((None, None, 3)), keras.layers.CenterCrop(6, 4)])
    converted = yobx.to_onnx(model)
    assert ports(converted.proto.graph.output)["output_0"][1:] == [6, 4, 3]
    for x in (floats(2, 9, 7, 3), floats(1, 6, 4, 3), floats(1, 3, 8, 3), floats(2, 5, 2, 3)):
        assert_same(run(converted.proto, x), [model(x).numpy()], atol=1e-5)
    assert converted.verify().ok
