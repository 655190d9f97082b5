"""Published models, which need environments of their own: `make test-pretrained` sets them up."""

import time

import tensorflow as tf

import yobx
from tests.support import ROOT, assert_same, run, session_for

#: The manual's page, as it is now and as it was released.
PAGES = [ROOT / "docs/pretrained.md", ROOT / "tests/released/examples/pretrained.md"]


def check(source, specs, feeds, folder, atol=1e-4):
    """`atol` is relative to the largest value of each output."""
    start = time.perf_counter()
    converted = yobx.to_onnx(source, specs)
    converted.save(folder / "model.onnx")
    print(f"\nConverted and saved in {time.perf_counter() - start:.1f} s")
    session = session_for(folder / "model.onnx")
    for feed in feeds:
        expected = tf.nest.flatten(source(*tf.nest.map_structure(tf.constant, feed)))
        results = run(session, *tf.nest.flatten(feed))
        for got, want in zip(results, (y.numpy() for y in expected), strict=True):
            assert want.std() > 0
            assert_same([got], [want], rtol=0, atol=atol * abs(want).max())
    assert (report := converted.verify()).ok, report
