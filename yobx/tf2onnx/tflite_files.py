"""The job for a TFLite file. Unlike `files`, this module imports no TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence

from yobx._errors import ArgumentError
from yobx._text import printable
from yobx.frontend.extras import require_litert
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.port_names import distinct_names
from yobx.tf2onnx.jobs import Job, named_tensors


def tflite_job(
    file: ModelFile,
    inputs: str | Sequence[str] | None,
    outputs: str | Sequence[str] | None,
    dequantize: bool = False,
    signature: str | None = None,
) -> Job:
    """tf2onnx converts the file's first subgraph, and names its inputs and outputs after their tensors.

    Those keep their dtypes even with `dequantize`.
    """
    if file.format is not Format.TFLITE:
        raise ArgumentError(f"{printable(file.path)} is {file.format.value}, and not a TFLite model")
    require_litert()
    from yobx.tflite.loader import model_at
    from yobx.tflite.loading.entry_points import choose_entry_point

    model, chosen = model_at(file.path), signature
    if chosen is None:
        chosen = next((name for name, entry in model.signatures.items() if not entry.graph_index), None)
    graph = choose_entry_point(model, chosen).graph
    job = Job(
        file.path,
        named_tensors(inputs or [tensor.name for tensor in graph.inputs]),
        named_tensors(outputs or distinct_names([tensor.name for tensor in graph.outputs])),
        {"signature": chosen, "dequantize": dequantize and "inside"},
        nodes={tensor.name.partition(":")[0] for tensor in graph.tensors},
    )
    # Without keys the tensors go by position, so that yobx converts the whole file and not a cut of it.
    for tensor in (*(() if inputs else job.inputs), *(() if outputs else job.outputs)):
        tensor.key = ""
    others = [name for name in model.signatures if name != chosen]
    if signature is None and chosen is not None and others:
        job.warnings.append(
            f"The file has several signatures, and this is {chosen!r}. The command's --signature_def chooses"
            f" one of the others: {others}."
        )
    return job
