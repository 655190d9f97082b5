import numpy as np

from yobx._worker import Worker


def test_arrays_come_back_whole_and_writable(tmp_path):
    (tmp_path / "served.py").write_text("def echo(x):\n    return x\n")
    large = np.arange(1 << 19, dtype=np.float64).reshape(2, -1)
    arrays = [
        np.int8([1, 2, 3]),
        large,
        large.T,
        large[:, ::2],
        np.zeros((0, 2)),
        np.array(True),
        np.array([b"a"], object),
    ]
    worker = Worker(tmp_path / "served.py")
    for got, want in zip(worker.call("echo", arrays, seconds=None), arrays, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.flags.writeable and got.flags.aligned
    assert worker.call("echo", None, seconds=None) is None
