"""Converts a JAX function once, and compares the file with JAX on several feeds."""

import jax
import numpy as np

import yobx
from tests.support import assert_same, run, session_for


def as_pairs(x):
    x = np.asarray(x)
    return np.stack([x.real, x.imag], axis=-1) if x.dtype.kind == "c" else x


def dynamic_axes(feeds):
    """An axis is dynamic if its size differs between the feeds. Axes whose sizes are always equal share a name."""
    shapes = ([np.shape(x) for x in arrays] for arrays in zip(*feeds, strict=True))
    return [
        {
            axis: "n_" + "_".join(map(str, sizes))
            for axis, sizes in enumerate(zip(*each, strict=True))
            if len(set(sizes)) > 1
        }
        for each in shapes
    ]


def convert(function, *feeds, **options):
    specs = [jax.ShapeDtypeStruct(np.shape(x), x.dtype) for x in feeds[0]]
    return yobx.to_onnx(function, specs, dynamic_shapes=dynamic_axes(feeds), **options)


def check(function, *feeds, rtol=1e-5, atol=1e-6, **options):
    """Each feed is a tuple of arrays, or one array."""
    feeds = [feed if isinstance(feed, tuple) else (feed,) for feed in feeds]
    converted = convert(function, *feeds, **options)
    session, jitted = session_for(converted.proto), jax.jit(lambda *arrays: function(*arrays))
    for feed in feeds:
        want = jax.tree.leaves(jitted(*feed))
        assert_same(run(session, *map(as_pairs, feed)), [*map(as_pairs, want)], rtol, atol)
    return converted
