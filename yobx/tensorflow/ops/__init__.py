"""The built-in converters, one module per family of ops."""

from yobx.tensorflow.ops import (  # noqa: F401
    activation_ops,
    array_ops,
    branch_ops,
    convolution_ops,
    core_ops,
    cudnn_ops,
    image_ops,
    linalg_ops,
    list_ops,
    loop_ops,
    math_ops,
    normalization_ops,
    reduction_ops,
    scatter_ops,
    shape_ops,
    table_ops,
    variable_ops,
)
