"""What `tf.lite.TFLiteConverter` makes of the TensorFlow sweep converts to the right answer, or is refused by name."""

from collections import defaultdict

import pytest

from tests.tflite.sweep import files
from tests.tflite.sweep.judge import NOT_RUN, OPEN, REFUSED, RIGHT, RIGHT_OP_BY_OP, Isolated, verdict


@pytest.mark.slow
@pytest.mark.parametrize("mode", files.MODES)
def test_98_percent_are_right_and_none_is_wrong(mode):
    write, names, wrong = Isolated("files", "written"), defaultdict(list), {}
    for name in files.NAMES:
        if (case := write(name, mode)) is None:
            continue
        try:
            names[verdict(*case)].append(name)
        except Exception as error:  # Goes on, so that one run lists all faults.
            wrong[name] = error
    print({outcome: len(listed) for outcome, listed in names.items()}, names[NOT_RUN], names[REFUSED], names[OPEN])
    assert not wrong
    right = len(names[RIGHT]) + len(names[RIGHT_OP_BY_OP])
    assert right > len(files.NAMES) / 2
    assert right >= 0.98 * (right + len(names[REFUSED]) + len(names[OPEN]))
