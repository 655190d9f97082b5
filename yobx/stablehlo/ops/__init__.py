"""The built-in converters, by family. Importing the package registers them. Start at `common`."""

from yobx.stablehlo.ops import (  # noqa: F401
    bit_ops,
    complex_ops,
    control_ops,
    convolution_ops,
    dot_ops,
    gather_scatter_ops,
    layer_patterns,
    math_ops,
    matrix_ops,
    reduction_ops,
    shape_ops,
    size_ops,
    slice_ops,
    sort_ops,
    window_ops,
)
