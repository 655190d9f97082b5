"""Writes one model's files: `python -m benchmarks.deployment.export MODEL FOLDER CONVERTER ...`.

A converter is one of yobx's targets, or `peer` for tf2onnx or torch.onnx. `FOLDER/dynamic` and `FOLDER/static` each get
`cases.pickle`, and for each converter `CONVERTER.onnx`, or `CONVERTER.txt` with the reason why there is none.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import yobx

PEER = "peer"
SIZINGS = ("dynamic", "static")
#: The opset of the portable target, and the lowest that torch.onnx writes by itself.
TF2ONNX_OPSET, TORCH_OPSET = 17, 18


@dataclass(frozen=True)
class Job:
    """One model with dynamic or with static sizes."""

    #: For each run, the inputs and the source's outputs.
    cases: list[tuple[list[np.ndarray], list[np.ndarray]]]
    arguments: dict[str, Any]
    write_with_peer: Callable[[Path], object]


def tensorflow_jobs(name: str) -> Iterator[Job]:
    import tensorflow as tf
    import tf2onnx

    from benchmarks.models import build
    from benchmarks.worker import peer_from_saved_model

    def job(signature: list[tf.TensorSpec], count: int | None) -> Job:
        def write_with_peer(path: Path) -> None:
            function = tf.function(subject.call)
            model, _ = tf2onnx.convert.from_function(function, signature, TF2ONNX_OPSET, output_path=str(path))
            if len(model.graph.input) > len(signature):  # On this route, a captured tensor becomes an input.
                path.unlink()
                peer_from_saved_model(subject, path, signature, TF2ONNX_OPSET)

        return Job(cases[:count], {"source": subject.source, "inputs": signature}, write_with_peer)

    subject = build(name)
    cases = list(zip(subject.feeds, subject.expected(), strict=True))
    yield job(subject.signature, None)
    pairs = zip(subject.signature, subject.feeds[0], strict=True)
    yield job([tf.TensorSpec(x.shape, spec.dtype, spec.name) for spec, x in pairs], 1)


def torch_jobs(name: str) -> Iterator[Job]:
    import torch

    from benchmarks.deployment.torch_models import MODELS

    def job(inputs: tuple[torch.Tensor, ...], dynamic_shapes: Any, count: int | None) -> Job:
        def write_with_peer(path: Path) -> None:
            options = {"dynamic_shapes": dynamic_shapes, "opset_version": TORCH_OPSET, "external_data": False}
            torch.onnx.export(module, inputs, path, verbose=False, **options)

        arguments = {"source": module, "inputs": inputs, "dynamic_shapes": dynamic_shapes}
        return Job(cases[:count], arguments, write_with_peer)

    torch.manual_seed(0)
    module, feeds, dynamic_shapes = MODELS[name]()
    with torch.no_grad():
        cases = [([x.numpy() for x in feed], [module(*feed).numpy()]) for feed in feeds]
    yield job(feeds[-1], dynamic_shapes, None)
    yield job(feeds[0], None, 1)


def write(job: Job, converter: str, folder: Path) -> None:
    path, reason = folder / f"{converter}.onnx", folder / f"{converter}.txt"
    for stale in (path, reason):
        stale.unlink(missing_ok=True)
    try:
        if converter == PEER:
            job.write_with_peer(path)
        else:
            # The table shows what the targets' own tables achieve, without the check that would hide a wrong answer.
            yobx.to_onnx(**job.arguments, target=converter, verify_in_runtime=False).save(path)
    except Exception as error:
        if converter != PEER and not isinstance(error, yobx.ConversionError):
            raise
        reason.write_text(str(error))


def main(name: str, folder: str, *converters: str) -> None:
    jobs = torch_jobs(name) if name.startswith("torch_") else tensorflow_jobs(name)
    for sizing, job in zip(SIZINGS, jobs, strict=True):
        (place := Path(folder, sizing)).mkdir(parents=True, exist_ok=True)
        (place / "cases.pickle").write_bytes(pickle.dumps(job.cases))
        for converter in converters:
            write(job, converter, place)


if __name__ == "__main__":
    main(*sys.argv[1:])
