"""The built-in converters for PyTorch's ops, with one module for each family of ops.

Start at `common`, which explains how a converter is written and registered. Importing this package fills the tables
in `yobx.torch.registry`.
"""

from yobx.torch.ops import (  # noqa: F401
    activations,
    arithmetic,
    complex_values,
    control,
    convolution,
    creation,
    embeddings,
    fourier,
    functions,
    gather_scatter,
    interpolation,
    linalg,
    normalization,
    numbers,
    pools,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    shapes,
    sort_search,
    strides,
    views,
    vision,
)
