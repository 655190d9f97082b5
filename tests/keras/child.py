"""Checks cases on the back end that KERAS_BACKEND names, and writes a JSON report: `child REPORT NAME ...`."""

import json
import re
import sys
import traceback
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import yobx
from tests.keras.cases import QUICK, SLOW
from tests.support import assert_same, nested_op_counts, ports, run, session_for


def check(name):
    """Compares a case's file with the model on this process's back end. Returns what all back ends must agree on.

    That is None for a case that this back end must refuse.
    """
    keras.backend.clear_session()
    case = (QUICK | SLOW)[name]()
    if refusal := case.refusals.get(keras.backend.backend()):
        with pytest.raises(yobx.ConversionError, match=refusal):
            yobx.to_onnx(case.path or case.model, **case.options)
        return None
    converted = yobx.to_onnx(case.path or case.model, **case.options)
    assert not case.verifies or (report := converted.verify()).ok, str(report)
    assert set(case.operators) <= nested_op_counts(converted.proto).keys(), nested_op_counts(converted.proto)
    session, state = session_for(converted.proto), list(converted.initial_state.values())
    for argument in case.calls:
        feed = [*tf.nest.flatten(argument), *state]
        got = run(session, *feed)
        if case.is_random:
            assert not np.array_equal(got[0], run(session, *feed)[0])
            continue
        results = case.model(keras.tree.map_structure(keras.ops.convert_to_tensor, argument), training=False)
        want = [keras.ops.convert_to_numpy(y) for y in tf.nest.flatten(results)]
        assert_same(got[: len(want)], want, rtol=1e-4, atol=1e-5)
        state = got[len(want) :]
    graph = converted.proto.graph
    return {
        "inputs": [[x.name, x.type.tensor_type.elem_type, ports([x])[x.name]] for x in graph.input],
        "outputs": [y.name for y in graph.output],
        # Each front end has its own words for randomness, and only JAX's says which sizes the file takes.
        "warnings": [
            text for text in converted.warnings if not re.search("random|fails at other sizes|JAX traces", text)
        ],
    }


def main(report, *names):
    found = {}
    for name in names:
        try:
            found[name] = check(name)
        except Exception:
            found[name] = traceback.format_exc()
    Path(report).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
