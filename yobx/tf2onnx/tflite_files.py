"""The job for a TFLite file. Unlike `files`, this module imports no TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence

from yobx._errors import ArgumentError
from yobx._text import printable
from yobx.frontend.formats import Format, ModelFile
from yobx.frontend.port_names import distinct_names
from yobx.tf2onnx.jobs import Job, named_tensors
from yobx.tflite.frontend import TFLiteFrontend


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
    main = TFLiteFrontend().subgraph(file, signature)
    options = {"signature": main.signature, "dequantize": dequantize and "inside"}
    job = Job(
        file.path, named_tensors(inputs or main.inputs), named_tensors(outputs or distinct_names(main.outputs)), options
    )
    # Without keys the tensors go by position, so that yobx converts the whole file and not a cut of it.
    for tensor in (*(() if inputs else job.inputs), *(() if outputs else job.outputs)):
        tensor.key = ""
    job.nodes = {name.partition(":")[0] for name in main.tensors}
    if signature is None and main.signature is not None and main.other_signatures:
        job.warnings.append(
            f"The file has several signatures, and this is {main.signature!r}. The command's --signature_def chooses"
            f" one of the others: {main.other_signatures}."
        )
    return job
