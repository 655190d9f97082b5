"""What the converters ask of an op, and why some ops have none. `yobx ops` and docs/ops.md are made from this.

Each key is a list of op names without their namespace and overload, in which * stands for any text.
"""

from __future__ import annotations

from yobx.frontend.op_catalog import refusal_reason
from yobx.torch.registry import overloads
from yobx.torch.tracing.quantized_modules import INSTEAD_OF_QUANTIZED

#: The assertions that become checks in the ONNX graph.
ASSERTIONS = frozenset(overloads("_assert_async.default,msg _functional_assert_async.msg"))
SIZE_ASSERTION, PRINT = overloads("_assert_scalar _print")
#: The ops that need no converter: those above, and what export adds to restate its own assumptions.
CHECKS = ASSERTIONS | {
    *(SIZE_ASSERTION, PRINT),
    *overloads("_assert_tensor_metadata _linalg_check_errors sym_constrain_range sym_constrain_range_for_size"),
}

LIMITS = {
    "_print": "dropped, with a warning",
    "_assert_scalar": "checked only where an exported program asserts something of its inputs' sizes",
    "_assert_tensor_metadata _linalg_check_errors sym_constrain_range*": "dropped",
    "_linalg_eigh _linalg_svd": "only its values, and not its vectors",
    "*_embedding_bag* embedding_bag": "only its first result",
    "as_strided* resize resize_as sym_stride stride": "not on an input that is a view into a larger tensor",
    "*fake_quant* *_obs_fq_* quantize_per_* dequantize_per_*": (
        "QuantizeLinear and DequantizeLinear for float32, at most 8 bits and a constant range, and else arithmetic;"
        " PyTorch's own rounding comes before a pair where round numbers or averages would land on ties"
    ),
    "*moving_avg_obs*": "its observer must be off",
    "*empty*": "gives zeros",
    "fft_*fft fft_*fft2 fft_*fftn _fft_* *stft": "below opset 17, takes time quadratic in the length",
    "grid_sampler*": "needs opset 16, and on volumes 20",
    "map_impl scan while_loop": "carries no complex values",
    "rand* bernoulli* binomial cauchy exponential geometric log_normal multinomial normal* poisson uniform*"
    " _standard_gamma": "random, with a warning, and up to opset 21",
    "*dropout rrelu": "random in training mode",
    "deform_conv2d": "needs opset 19",
    "*roi_align": "needs opset 16",
    "roi_pool": "not in float64",
    "segment_reduce": "its lengths or offsets must be a vector",
    "squeeze*": "a dynamic axis gives an If, and is refused inside a branch or a loop",
    "view view_copy": "as another dtype, only one of the same size, and the file fails on a float that is NaN",
    "lstm gru rnn_*": "with a projection or in float64 it is a Loop",
}

REFUSED = {
    "linalg_eig linalg_eigvals _linalg_eigvals": "the order of its values comes from the steps of LAPACK's solver",
    "*to_sparse* *sparse_*_tensor* _sparse_* _nested_*": "sparse and nested tensors are not supported",
    "quantize* dequantize q_*": f"PyTorch's quantised dtypes are not supported; {INSTEAD_OF_QUANTIZED}",
    "choose_qparams*": f"the model is quantised to ranges that it chooses at run time; {INSTEAD_OF_QUANTIZED}",
    "_pack_padded_sequence _pad_packed_sequence": "packed sequences convert only in a module",
    "from_file": "it reads a file, which an ONNX file cannot",
}


def short_name(name: str) -> str:
    """Returns "add" for "aten.add.Tensor"."""
    return name.split(".")[1]


def reason_against(name: str) -> str:
    """Returns the reason to show when the op is refused."""
    return refusal_reason(short_name(name), REFUSED)
