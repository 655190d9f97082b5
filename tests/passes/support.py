from tests.support import assert_same, run, run_passes


def optimised(g, *feeds):
    """Runs the passes, and asserts that they change no result."""
    before = g.to_onnx()
    run_passes(g, 20)
    after = g.to_onnx()
    for feed in feeds:
        assert_same(run(after, feed), run(before, feed), rtol=1e-4, atol=1e-4)
    return after
