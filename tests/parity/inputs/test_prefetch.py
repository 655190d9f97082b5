import threading
from itertools import count

import pytest

from yobx.parity.inputs.prefetch import prefetched


def test_samples_keep_their_order_and_an_error_comes_in_its_turn():
    assert list(prefetched(iter(range(20)))) == list(range(20))
    samples = prefetched(6 // n for n in (2, 1, 0))
    assert (next(samples), next(samples)) == (3, 6)
    with pytest.raises(ZeroDivisionError):
        next(samples)


def test_the_thread_ends_when_no_more_samples_are_wanted():
    before, numbers = set(threading.enumerate()), count()
    samples = prefetched(numbers)
    assert next(samples) == 0
    (thread,) = set(threading.enumerate()) - before
    samples.close()
    thread.join(10)
    assert not thread.is_alive() and next(numbers) < 10
