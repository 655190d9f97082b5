"""The ops that a stored graph may run. Every other op is refused.

An op can reach a file, the network or Python only through text (a path, an address, a token), a handle, a function, or
state of its own. So an op whose definition has none of these is allowed. Any other op must have a converter, or be
listed here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import tensorflow as tf

from yobx.tensorflow import ops  # noqa: F401  (Importing it registers the built-in converters.)
from yobx.tensorflow.analysis.xla_modules import XLA_CALL, vet_module
from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.registry import BUILT_IN

#: Ops that may read a file of the model's own, with the position of the input that names it.
_READERS = {
    "InitializeTableFromTextFile": 1,
    "InitializeTableFromTextFileV2": 1,
    "ReadFile": 0,
    "Restore": 0,
    "RestoreSlice": 0,
    "RestoreV2": 0,
}
#: Ops with an attribute that can name a file, and the values that it may have.
_PATH_ATTRIBUTES = {
    "DecodeProtoV2": ("descriptor_source", rb"|local://|bytes://.*"),
    "EncodeProto": ("descriptor_source", rb"|local://|bytes://.*"),
    "FixedUnigramCandidateSampler": ("vocab_file", rb""),
    "PrintV2": ("output_stream", rb"|stdout|stderr|log\((info|warning|error)\)"),
}
#: Ops without a converter that work only on their inputs and on the model's own state.
_SELF_CONTAINED = frozenset(
    """
    DeviceIndex DisableCopyOnRead Enter PartitionedCall RefEnter StatefulPartitionedCall Timestamp

    ConsumeMutexLock DestroyResourceOp DestroyTemporaryVariable MutexLock MutexV2 ResourceCountUpTo ResourceScatterDiv
    ScatterNdAdd ScatterNdMax ScatterNdMin ScatterNdNonAliasingAdd ScatterNdSub ScatterNdUpdate TemporaryVariable
    VarHandleOp VarIsInitializedOp Variable VariableV2

    AnonymousHashTable AnonymousMutableDenseHashTable AnonymousMutableHashTable AnonymousMutableHashTableOfTensors
    HashTable InitializeTable LookupTableExport LookupTableExportV2 LookupTableFind LookupTableImport LookupTableInsert
    LookupTableInsertV2 LookupTableRemoveV2 LookupTableSize MutableDenseHashTable MutableDenseHashTableV2
    MutableHashTable MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableHashTableV2

    BatchDataset BatchDatasetV2 InitializeTableFromDataset MapDataset OptionsDataset RangeDataset ReduceDataset
    TensorDataset TensorSliceDataset ZipDataset

    CompositeTensorVariantFromComponents CompositeTensorVariantToComponents EmptyTensorMap OptionalHasValue Stack
    StackClose StackCloseV2 StackPop StackPopV2 StackPush StackPushV2 StackV2 TensorArray TensorArrayClose
    TensorArrayCloseV2 TensorArrayCloseV3 TensorArrayConcat TensorArrayConcatV2 TensorArrayConcatV3 TensorArrayGather
    TensorArrayGatherV2 TensorArrayGatherV3 TensorArrayGrad TensorArrayGradV2 TensorArrayGradV3 TensorArrayGradWithShape
    TensorArrayPack TensorArrayRead TensorArrayReadV2 TensorArrayReadV3 TensorArrayScatter TensorArrayScatterV2
    TensorArrayScatterV3 TensorArraySize TensorArraySizeV2 TensorArraySizeV3 TensorArraySplit TensorArraySplitV2
    TensorArraySplitV3 TensorArrayUnpack TensorArrayV2 TensorArrayV3 TensorArrayWrite TensorArrayWriteV2
    TensorArrayWriteV3 TensorListConcatLists TensorListPushBackBatch TensorMapErase TensorMapHasKey TensorMapInsert
    TensorMapLookup TensorMapSize TensorMapStackKeys

    DecodeAndCropJpeg DecodeBase64 DecodeBmp DecodeCSV DecodeCompressed DecodeGif DecodeImage DecodeJSONExample
    DecodeJpeg DecodeJxl DecodePaddedRaw DecodePng DecodeRaw DecodeWav DecodeWebP DeserializeManySparse EncodeBase64
    EncodeJpeg EncodeJpegVariableQuality EncodePng EncodeWav ExtractJpegShape Fingerprint ParseExample ParseExampleV2
    ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample ParseSingleSequenceExample ParseTensor RaggedCross
    SerializeTensor SparseCrossV2 StringFormat Substr UnicodeDecode UnicodeDecodeWithOffsets
    UnicodeEncode UnicodeTranscode

    AudioSummary AudioSummaryV2 HistogramSummary ImageSummary MergeSummary ScalarSummary TensorSummary TensorSummaryV2

    CSRSparseMatrixComponents CSRSparseMatrixToDense CSRSparseMatrixToSparseTensor CudnnRNNBackprop CudnnRNNBackpropV2
    CudnnRNNBackpropV3 DataFormatDimMap DataFormatVecPermute DenseToCSRSparseMatrix LearnedUnigramCandidateSampler
    NonDeterministicInts ParameterizedTruncatedNormal RaggedTensorToVariantGradient RandomCrop SparseMatrixAdd
    SparseMatrixMatMul SparseMatrixMul SparseMatrixNNZ SparseMatrixOrderingAMD SparseMatrixSoftmax
    SparseMatrixSoftmaxGrad SparseMatrixSparseCholesky SparseMatrixSparseMatMul SparseMatrixTranspose SparseMatrixZeros
    SparseTensorToCSRSparseMatrix StatefulStandardNormal ThreadUnsafeUnigramCandidateSampler UniformQuantizedConvolution
    UniformQuantizedConvolutionHybrid
    """.split()  # noqa: SIM905
)
_OPAQUE_DTYPES = {dtype.as_datatype_enum for dtype in (tf.string, tf.resource, tf.variant)}

#: Whether the user trusts an op type that is not in `tf.raw_ops`, such as one from a library of their own.
Trust = Callable[[str], bool]


def refusal_reason(node: Any, own_inputs: Collection[int], trusts: Trust) -> str | None:
    """Returns why a NodeDef may not run, or None if it may.

    `own_inputs` are the positions of the node's inputs that hold the paths of the model's own files.
    """
    if any(value.WhichOneof("value") == "placeholder" for value in node.attr.values()):
        return "one of its attributes is filled in only when it runs"
    if node.op in _READERS:
        advice = "; save a SavedModel that has it as an asset" if "Table" in node.op else ""
        return None if _READERS[node.op] in own_inputs else f"it reads a file that is not the model's own{advice}"
    if node.op in _PATH_ATTRIBUTES:
        name, allowed = _PATH_ATTRIBUTES[node.op]
        text = node.attr[name].s if name in node.attr else b""
        return None if re.fullmatch(allowed, text, re.DOTALL) else f"its {name} names a file"
    if node.op == XLA_CALL:
        vet_module(node, trusts)  # It raises, and names the ops inside that may not run.
    if _is_self_contained(node.op):
        return None
    if hasattr(tf.raw_ops, node.op):
        return "it calls Python" if "PyFunc" in node.op else "it may reach files, the network or other processes"
    if op_definition(node.op) is None:
        return "TensorFlow has no such op; --import can load the library that defines it"
    return None if trusts(node.op) else "yobx does not know what it does; it needs a converter, or --trust-code"


def only_computes(op_type: str) -> bool:
    """Whether the op is allowed, whatever its inputs and attributes are."""
    is_conditional = op_type in _READERS or op_type in _PATH_ATTRIBUTES
    return not is_conditional and _is_self_contained(op_type) and not _holds_functions(op_definition(op_type))


def _is_self_contained(op_type: str) -> bool:
    if op_type in BUILT_IN or op_type in _SELF_CONTAINED:
        return True
    return op_definition(op_type) is not None and _sees_only_numbers(op_type)


@cache
def _sees_only_numbers(op_type: str) -> bool:
    definition = op_definition(op_type)
    is_opaque = any(arg.type in _OPAQUE_DTYPES for arg in (*definition.input_arg, *definition.output_arg))
    has_free_text = any("string" in a.type and not a.HasField("allowed_values") for a in definition.attr)
    return not (definition.is_stateful or is_opaque or has_free_text or _holds_functions(definition))


def _holds_functions(definition: Any) -> bool:
    return definition is not None and any("func" in attribute.type for attribute in definition.attr)
