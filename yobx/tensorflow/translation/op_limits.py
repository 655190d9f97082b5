"""The limits of the converters, and the reasons why some ops have none. `yobx ops` and docs/ops.md show these texts.

Each key is a list of op types, in which * stands for any text.
"""

from __future__ import annotations

from yobx.frontend.op_catalog import refusal_reason

LIMITS = {
    "Add AddV2": "on strings, needs opset 20",
    "All Any Max Mean Min Prod": "axes that are computed at run time need opset 18",
    "ApproxTopK": "needs aggregate_to_topk=True",
    "AsString": "only integers and booleans, without a width",
    "Assert CheckNumerics*": "make the file fail; dropped with a warning if only they need an op that cannot convert",
    "BatchToSpaceND SpaceToBatchND": "the number of spatial axes must be known",
    "Bitcast": "the file fails on NaN, whose bits ONNX cannot read",
    "CTCLoss": "only the default handling of repeated labels, and not its gradient",
    "Cast": "not with Truncate=True to a narrower float",
    "Conv": "one batch axis",
    "CudnnRNN CudnnRNNV?": "known sizes, linear input, no projection and no dropout between layers",
    "DepthToSpace SpaceToDepth MaxPool MaxPoolV2": "not in the format NCHW_VECT_C",
    "Dequantize": "only of constant weights",
    "Einsum": "no label twice in the result",
    "ExtractGlimpse*": 'noise must be "zero" or "uniform"',
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantizeV?": (
        "QuantizeLinear and DequantizeLinear for float32, at most 8 bits and a constant range, and else arithmetic; a"
        " pair turns NaN into a level, and TensorFlow's own rounding comes before it where round numbers or averages"
        " would land on ties"
    ),
    "*FFTND": "the last axes, in order, with a length for each",
    "*FFT*": "below opset 17, takes time quadratic in the length",
    "FixedUnigramCandidateSampler": "unigrams as a list, in one shard",
    "GatherNd ScatterNd TensorScatter*": 'not with bad_indices_policy="IGNORE"',
    "HashTableV2 InitializeTable* LookupTableImportV2": "filled with constants, outside branches and loops",
    "LookupTableFindV2": "keys must be single strings or integers, and the table no DenseHashTable",
    "MatrixSolveLs": "needs fast=True",
    "MatrixSquareRoot": "all NaN for a matrix that has no real root, or is singular",
    "Print*": "dropped, with a warning",
    "RaggedTensor*Variant": "the rows must be dense, as in map_fn over one ragged axis",
    "ReduceJoin": "constant axes",
    "*Regex*": "a constant pattern",
    "*RegexReplace": "a fixed string, or one class that holds or leaves out at most 200 characters, with +, ^ or $",
    "SelfAdjointEigV2": "only the values: the signs of the vectors come from the steps of TensorFlow's solver",
    "SobolSample": "constant arguments",
    "SparseCross": "only hashed crosses of integers",
    "StringLower StringUpper": 'not with encoding="utf-8", which needs a locale in ONNX',
    "StringSplit": "constant ASCII delimiters",
    "StringSplitV2": "a constant separator",
    "StringToHashBucket StringToHashBucketStrong": "only into one bucket",
    "StringToHashBucketFast": "only into one bucket, or of integers that were just made strings, as in Keras's Hashing",
    "Svd": "only the values, or as part of pinv: the signs of the vectors come from the steps of TensorFlow's solver",
    "TensorList*": "elements must be tensors of one known rank, and not complex",
    "TopK TopKV2": "always sorted, with a warning for sorted=False",
    "TridiagonalSolve": "not with perturb_singular=True",
    "Unique*V2": "a constant axis",
    "*Regex* ReduceJoin StringJoin StringL* StringNGrams StringS* StringUpper UnsortedSegmentJoin": "needs opset 20",
    "StringToNumber": "needs opset 20",
    "XlaCallModule": "needs the extra [jax]; its module may hold the ops of StableHLO",
}

REFUSED = {
    "EagerPyFunc PyFunc PyFuncStateless": "it calls Python, which an ONNX file cannot: use TensorFlow's ops instead",
    "LookupTableInsert* LookupTableRemoveV2 LearnedUnigramCandidateSampler": (
        "it changes a table, and only variables can be state"
    ),
    "Eig": "the order of its values and the signs of its vectors come from the steps of TensorFlow's solver",
    "MatrixLogarithm": "it rests on a complex Schur decomposition, which ONNX lacks",
    "CTCBeamSearchDecoder": "it searches a tree of prefixes, which ONNX has no operator for; greedy decoding converts",
    "GenerateBoundingBoxProposals": "TensorFlow runs it only on a GPU",
    "*Jpeg* DecodeBmp DecodeGif DecodeImage DecodeJxl DecodePng DecodeWav DecodeWebP EncodePng EncodeWav": (
        "onnxruntime has no codecs, and its strings hold only UTF-8"
    ),
    "Fingerprint SparseCrossHashed Decode*Raw *Base64": "ONNX cannot read the bytes of a string",
    "Substr Unicode*": "ONNX can cut a string only at a fixed separator, and cannot read its characters",
    "DecodeCSV DecodeJSONExample DecodeProtoV2 EncodeProto Parse* Serialize* Deserialize* StringFormat": (
        "ONNX has no operator that parses or formats data"
    ),
    "QuantizeV2 Quantized* Requantiz* UniformDequantize UniformQuantize* UniformRequantize": (
        "TensorFlow's quantised dtypes are not supported; fake quantisation converts"
    ),
    "*Dataset* *Iterator* *Queue*": "it belongs to an input pipeline: pass the data as an input instead",
    "MatchingFiles ReadFile Restore* Save* WriteFile *Summary*": "it reads or writes files, which an ONNX file cannot",
    "ResourceApply* ResourceSparseApply*": "it is an optimiser's step, and not part of inference",
    "Collective* Nccl* *TPU*": "it needs several devices or a TPU",
}


def reason_against(op_type: str) -> str:
    """Returns the reason why an op has no converter."""
    return refusal_reason(op_type, REFUSED)
