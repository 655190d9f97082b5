import numpy as np
import tensorflow as tf

from tests.support import floats
from tests.tensorflow.oracle import Case, every_way, unary

Q = tf.quantization
#: Many values lie half way between two levels.
VALUES = [np.r_[floats(3000), np.arange(-600, 600) / 512].astype(np.float32).reshape(-1, 3), floats(1, 3)]
RANGES = ((-1.0, 1.0), (0.1, 1.9), (-1.7, -0.2), (0.0, 255 / 256), (-0.7, 0.9))


def there_and_back(x):
    return (
        Q.quantize_and_dequantize_v2(x, 0.0, 0.0),
        Q.quantize_and_dequantize_v2(x, -1.0, 0.7, range_given=True, round_mode="HALF_UP", narrow_range=True),
        Q.quantize_and_dequantize_v2(x, 0.0, 255 / 256, signed_input=False, range_given=True),
        Q.quantize_and_dequantize_v2(x, [0.0] * 3, [0.0] * 3, num_bits=4, axis=1),
        tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=-1.0, input_max=1.0, num_bits=5),
    )


test_quantisation = every_way(
    {
        "fixed": unary(
            lambda x: [
                Q.fake_quant_with_min_max_args(x, *limits, *more)
                for limits in RANGES
                for more in ((8, False), (4, True))
            ],
            *VALUES,
        ),
        "learned": Case(
            Q.fake_quant_with_min_max_vars, [[VALUES[0], *np.float32(limits)] for limits in (*RANGES, (0, 0))]
        ),
        "per_channel": Case(
            Q.fake_quant_with_min_max_vars_per_channel,
            [[x, *np.float32(RANGES[i : i + 3]).T] for x in VALUES for i in (0, 2)],
        ),
        "there_and_back": unary(there_and_back, *VALUES),
    }
)
