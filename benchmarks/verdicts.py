"""Plants faults in right files, and counts how many the default `verify` catches.

    python -m benchmarks.verdicts [NAME ...]

A mutant counts if it runs, and differs from the right file on one of many inputs that `verify` does not see.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import keras
import numpy as np
import onnx
import torch

import yobx
from benchmarks.mutations import MUTATIONS
from benchmarks.verdict_models import SUBJECTS, Subject
from yobx.cli.summaries import print_table
from yobx.parity.engines.onnxruntime_sessions import open_session, run_session

#: The inputs on which a mutant is compared with the right file, and the share of a value by which it must differ.
_FEEDS, _DIFFERENCE = 500, 1e-3
_MUTANTS_PER_MODEL, _ATTEMPTS_PER_MODEL = 28, 400


def _differs(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or got.dtype != want.dtype:
        return True
    if want.dtype.kind != "f":
        return bool((got != want).any())
    return not np.allclose(got, want, _DIFFERENCE, _DIFFERENCE * np.abs(want).mean(), equal_nan=True)


def _is_wrong(mutant: onnx.ModelProto, feeds: list[dict[str, np.ndarray]], expected: list[list[Any]]) -> bool:
    """A mutant that does not load, or fails on the first input, is too easy to count."""
    number = 0
    try:
        session = open_session(mutant.SerializeToString())
        for number, feed in enumerate(feeds):
            if any(map(_differs, run_session(session, feed, 2), expected[number])):
                return True
    except Exception:  # onnxruntime's errors share no narrower base class.
        return number > 0
    return False


def _mutants(subject: Subject, right: onnx.ModelProto, rng: np.random.Generator) -> Iterator[tuple[str, str, Any]]:
    """Yields distinct wrong files, each with its kind and its description. The kinds take turns."""
    names = [info.name for info in right.graph.input]
    feeds = [dict(zip(names, subject.draw(rng), strict=True)) for _ in range(_FEEDS)]
    session = open_session(right.SerializeToString())
    expected = [run_session(session, feed) for feed in feeds]
    seen = {right.SerializeToString()}
    for kind in islice(cycle(MUTATIONS), _ATTEMPTS_PER_MODEL):
        mutant = onnx.ModelProto.FromString(right.SerializeToString())
        description = MUTATIONS[kind](mutant, rng)
        if description and (data := mutant.SerializeToString()) not in seen:
            seen.add(data)
            if _is_wrong(mutant, feeds, expected):
                yield kind, description, mutant


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Some of {', '.join(SUBJECTS)}.")
    parser.add_argument("--seed", type=int, default=0, help="Another seed gives other weights and mutants.")
    arguments = parser.parse_args()
    planted, caught, false_alarms = Counter[str](), Counter[str](), 0
    for name in arguments.names or SUBJECTS:
        keras.utils.set_random_seed(arguments.seed)
        torch.manual_seed(arguments.seed)
        subject = SUBJECTS[name]()
        options = {"inputs": subject.inputs, "dynamic_shapes": subject.dynamic_shapes}
        right = yobx.to_onnx(subject.source, **options).proto
        if not (report := yobx.verify(subject.source, right, **options)):
            false_alarms += 1
            print(f"False alarm on {name}: {report}", flush=True)
        rng = np.random.default_rng([arguments.seed, *name.encode()])
        for kind, description, mutant in islice(_mutants(subject, right, rng), _MUTANTS_PER_MODEL):
            planted[kind] += 1
            if yobx.verify(subject.source, mutant, locate=False, **options):
                print(f"Missed in {name}: {description}", flush=True)
            else:
                caught[kind] += 1
    rows = [(kind, planted[kind], caught[kind]) for kind in MUTATIONS]
    print_table(("mutation", "wrong files", "caught"), [*rows, ("all", planted.total(), caught.total())])
    print(f"Caught {caught.total() / planted.total():.1%}, with {false_alarms} false alarms on the right files.")


if __name__ == "__main__":
    main()
