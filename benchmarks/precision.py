"""Shrinks pretrained models with yobx and with onnxruntime's tools: `python -m benchmarks.precision [MODEL ...]`."""

from __future__ import annotations

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import torch
import typer
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from rich import box
from rich.console import Console
from rich.table import Table

import yobx
from benchmarks.models import MODELS, build
from benchmarks.pretrained_models import SUBJECTS, Feed, Subject
from benchmarks.timing import medians, session_for
from yobx.builder.onnx_io.reader import read_model
from yobx.parity.engines.onnxruntime_sessions import open_session
from yobx.precision import PRECISIONS
from yobx.precision.float16_twin import float16_twin

_INTEGER_LAYERS = ("ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul")


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def convert(subject: Subject, path: Path, **options: object) -> None:
    example = tuple(map(torch.from_numpy, subject.calibration[0].values()))
    yobx.to_onnx(subject.module, example, dynamic_shapes=tuple(subject.dynamic_shapes.values()), **options).save(path)


def recipes(subject: Subject, plain: Path) -> Iterator[tuple[str, Callable[[Path], object]]]:
    """yobx starts from the module. onnxruntime's tools start from the `plain` float32 file, which has no guards."""
    for precision in PRECISIONS:
        calibration = subject.calibration if precision == "int8" else None
        yield f"yobx `{precision}`", partial(convert, subject, precision=precision, calibration=calibration)

    def static(path: Path, **options: object) -> None:
        quantization.quantize_static(plain, path, _Reader(subject.calibration), **options)

    yield (
        "onnxruntime float16",
        lambda path: onnx.save(convert_float_to_float16(onnx.load(plain), keep_io_types=True), path),
    )
    yield "onnxruntime static", static
    yield (
        "onnxruntime static, per channel",
        partial(static, per_channel=True, activation_type=quantization.QuantType.QUInt8),
    )
    yield "onnxruntime dynamic, per channel", partial(quantization.quantize_dynamic, plain, per_channel=True)


def figures(subject: Subject, path: Path, reference: Path, expected: np.ndarray) -> list[str]:
    twin = float16_twin(read_model(path))
    session = open_session(twin.to_proto().SerializeToString() if twin else str(path))
    got = np.concatenate([session.run(None, feed)[0] for feed in subject.test])
    cosines = (got * expected).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(expected, axis=1)
    is_classifier = "image" in subject.dynamic_shapes
    open_session(str(path), "ENABLE_EXTENDED", save_to=(fused := path.with_name("fused.onnx")))
    kinds = Counter(node.op_type for node in onnx.load(fused, load_external_data=False).graph.node)
    before, after = medians([partial(session_for(file).run, None, subject.test[0]) for file in (reference, path)])
    return [
        f"{path.stat().st_size / 1e6:.1f}",
        f"{100 * np.linalg.norm(got - expected) / np.linalg.norm(expected):.2f}%",
        f"{cosines.mean():.4f}",
        f"{np.mean(got.argmax(1) == expected.argmax(1)):.0%}" if is_classifier else "",
        str(sum(count for kind, count in kinds.items() if kind.startswith(_INTEGER_LAYERS)) or ""),
        f"{before / after:.2f}",
    ]


def pretrained_table(names: list[str]) -> Table:
    columns = "Model", "Recipe", "MB", "Error", "Cosine", "Top-1", "Integer layers", "Speed", "Time (s)"
    table = Table(*columns, box=box.MARKDOWN)
    for name in names:
        subject = SUBJECTS[name]()
        expected = np.concatenate([*map(subject.run, subject.test)])
        with tempfile.TemporaryDirectory() as folder:
            reference, plain, path = (Path(folder, f"{stem}.onnx") for stem in ("float32", "plain", "small"))
            convert(subject, reference)
            convert(subject, plain, target="portable")
            table.add_row(name, "float32", f"{reference.stat().st_size / 1e6:.1f}")
            for recipe, write in recipes(subject, plain):
                print(f"Measuring {name}: {recipe}", file=sys.stderr)
                start = time.perf_counter()
                try:
                    write(path)
                    seconds = time.perf_counter() - start
                    table.add_row("", recipe, *figures(subject, path, reference, expected), f"{seconds:.0f}")
                except Exception as error:  # A peer's file may not load.
                    print(error, file=sys.stderr)
                    table.add_row("", recipe, "fails")
    return table


def float16_table(names: list[str]) -> Table:
    """The models of the other benchmarks, with the default `max_error` and no calibration data."""
    columns = "Model", "MB", "Share in float16", "Error", "Layers kept", "Arithmetic kept", "Time (s)"
    table = Table(*columns, box=box.MARKDOWN)
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        subject, start = build(name), time.perf_counter()
        converted = yobx.to_onnx(subject.source, subject.signature, precision="float16")
        seconds, summary = time.perf_counter() - start, converted.precision
        report = converted.verify(subject.feeds, locate=False)
        table.add_row(
            name,
            f"{summary.size_before / 1e6:.3g}",
            f"{summary.size_after / summary.size_before:.2f}",
            f"{max(output.relative_error for output in report.outputs):.2%}{'' if report.ok else ', too large'}",
            *(str(len(kept)) for kept in (summary.kept_layers, summary.kept_arithmetic)),
            f"{seconds:.0f}",
        )
    return table


def main(models: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    names = models or [*SUBJECTS, *MODELS]
    Console(width=200).print(pretrained_table([name for name in names if name in SUBJECTS]))
    Console(width=200).print(float16_table([name for name in names if name not in SUBJECTS]))


if __name__ == "__main__":
    typer.run(main)
