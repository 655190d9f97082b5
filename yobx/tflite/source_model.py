"""The `SourceModel` for TFLite, which converts one graph of a file, and runs it in LiteRT."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np

from yobx._errors import ConversionError
from yobx._timeouts import FIRST_SECONDS
from yobx.builder.dtypes import is_float
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.frontend import Port, Signature
from yobx.frontend.capabilities import Inventory, KernelVariants, Metadata, Traits
from yobx.frontend.runs import Sample, SourceCannotRun, perturbed
from yobx.frontend.tape import Tape
from yobx.tflite import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.tflite.graph import Model
from yobx.tflite.loading.metadata import FileMetadata
from yobx.tflite.op_kinds import CUSTOM_IN_LITERT, RANDOM
from yobx.tflite.registry import Converter
from yobx.tflite.running.program import Kernels, Program, start_litert
from yobx.tflite.running.recorder import Stretches, record_run
from yobx.tflite.schema import DTYPES
from yobx.tflite.translation.walk import TFLiteWalk


class TFLiteModel:
    def __init__(
        self,
        model: Model,
        program: Program,
        signature: Signature,
        state: list[np.ndarray],
        converters: Mapping[str, Converter],
        metadata: FileMetadata,
    ) -> None:
        """The `program`'s graph has the inputs and the outputs of the `signature`, with the state."""
        self.signature, self._state, self._converters = signature, state, converters
        self._model, self._program, self._graph, self._stretches = model, program, program.graph, Stretches(model)
        self._metadata = metadata
        self._ops = list(model.all_ops(self._graph.ops))
        self._tensors = [*dict.fromkeys(x for op in self._ops for x in (*op.operands, *op.outputs) if x.type in DTYPES)]
        self._is_quantized = any(tensor.is_quantized for tensor in self._tensors)
        # The optimised kernels round much as the reference does, in a tenth of its time. Some ops run only in XNNPACK.
        self._kernels = [Kernels.OPTIMIZED, Kernels.XNNPACK]
        if not self._is_quantized and any(op.type == "CONV_2D" for op in self._ops):
            self._kernels.reverse()  # XNNPACK is several times faster again.
        #: Whether each op runs on the first kernels that have it. Otherwise all ops run on the first that have all.
        self._mixes_kernels = False
        start_litert(self._kernels[0])

    def build(self, g: Builder, inputs: Sequence[str]) -> list[str]:
        walk = TFLiteWalk(g, self._model, self._converters)
        results = walk.call(g, self._graph, inputs, {})
        walk.finish(g)
        for name, result in zip(self.signature.all_output_names, results, strict=True):
            if not isinstance(result, str):
                raise ConversionError(f"output {name!r} is not a tensor that an ONNX file can return")
        return results

    def run(
        self, feed: Sequence[np.ndarray], state: Sequence[np.ndarray], seconds: float | None = None
    ) -> list[np.ndarray]:
        self._require_kernels()
        if self._mixes_kernels:
            return [y.data for y in self.record(Sample(list(feed), list(state), [])).outputs]
        return self._program.run([*feed, *state], self._kernels, seconds)

    def run_perturbed(self, sample: Sample, epsilon: float, rng: np.random.Generator) -> list[np.ndarray]:
        weights = {x: x.constant for x in self._tensors if x.constant is not None and is_float(x.dtype)}
        distinct = {id(array): array for array in weights.values()}  # Many tensors may share one array.
        changed = {key: perturbed(array, epsilon, rng) for key, array in distinct.items()}
        program = self._program.with_constants({x: changed[id(array)] for x, array in weights.items()})
        return program.run(
            [perturbed(x, epsilon, rng) for x in (*sample.feed, *sample.state)],
            self._kernels,
            FIRST_SECONDS if self.traits().may_run_forever else None,
        )

    def record(self, sample: Sample) -> Tape:
        self._require_kernels()
        return record_run(self._stretches, self._graph, [*sample.feed, *sample.state], self._kernels)

    def _require_kernels(self) -> None:
        if missing := sorted({op.type for op in self._ops if op.custom_options is not None} - CUSTOM_IN_LITERT):
            raise SourceCannotRun(
                f"the model cannot be checked, since LiteRT has no kernel for the custom ops {missing}: --no-verify"
                " writes the file without the check, and `yobx optimize` can then lower its precision"
            )

    def kernel_variants(self) -> KernelVariants:
        reference = self._on([Kernels.REFERENCE, Kernels.OPTIMIZED, Kernels.XNNPACK])
        return KernelVariants("LiteRT", reference, [self._on(self._kernels[::-1])])

    def _on(self, kernels: list[Kernels]) -> TFLiteModel:
        variant = copy(self)
        has_custom_op = any(op.custom_options is not None for op in self._ops)
        variant._kernels, variant._mixes_kernels = kernels, has_custom_op and not self.traits().may_run_forever  # noqa: SLF001
        return variant

    def current_state(self) -> list[np.ndarray]:
        return self._state

    def traits(self) -> Traits:
        op_types = {op.type for op in self._ops}
        computed = (x.dtype for x in self._tensors if x.constant is None)
        return Traits(
            frozenset(filter(is_float, computed)),
            is_random=not op_types.isdisjoint(RANDOM),
            may_run_forever=any(op_type.endswith("WHILE") for op_type in op_types),
            quantizes=self._is_quantized,
            runs_in_worker=True,
        )

    def metadata(self, signature: Signature) -> Metadata:
        return self._metadata.under_names(signature, self._graph)

    def inventory(self) -> Inventory:
        pairs = zip(self.signature.output_names, self._graph.outputs, strict=False)
        weights = (x.constant for x in self._tensors if x.quantization or is_float(x.dtype))
        return Inventory(
            [Port(name, tensor.dtype, tensor.declared_shape) for name, tensor in pairs],
            Counter(op.type for op in self._ops),
            sum(array.size for array in weights if array is not None),
        )
