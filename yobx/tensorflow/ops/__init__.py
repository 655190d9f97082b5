"""The built-in converters, one module per family of ops."""

from yobx.tensorflow.ops import (  # noqa: F401
    activation_ops,
    array_ops,
    convolution_ops,
    core_ops,
    image_ops,
    linalg_ops,
    math_ops,
    normalization_ops,
    reduction_ops,
    shape_ops,
)
