"""Says how PyTorch's ops react to rounding and what they leave undefined. See `Behavior`."""

from yobx.frontend.op_behavior import Behavior, behavior_table

_BY_FAMILY = behavior_table(
    {
        Behavior.JUMPS: """
            ceil floor floor_divide floordiv fmod frac heaviside mod remainder round special_round sgn sign signbit
            threshold trunc *quantile *fake_quant* *_obs_fq_* quantize_* angle atan2 arctan2 *nms *roi_pool
        """,
        Behavior.QUANTIZES: "*fake_quant* *_obs_fq_* quantize_*",
        Behavior.TIES: "argmax argmin argsort kthvalue max median min mode msort nanmedian sort topk",
        Behavior.ANY_ORDER: "argsort kthvalue median mode msort nanmedian sort topk",
        Behavior.SUMS: """
            sum nansum sum_to_size mean nanmean std_mean var_mean cumsum *logsumexp *logcumsumexp linalg__powsum
            *mm *matmul dot vdot tensordot linalg_multi_dot linalg_vecdot einsum linear bilinear _trilinear
            conv?d conv_* *convolution* deform_conv2d *roi_align *avg_pool?d* *upsample_*linear*
        """,
        Behavior.FREE_SIGNS: "linalg_qr linalg_svd* _linalg_svd linalg_eigh _linalg_eigh",
        Behavior.UNDEFINED: "empty* new_empty*",
        Behavior.CASTS: "to _to_copy type_as",
        Behavior.APPROXIMATES: """
            sigmoid special_expit log_sigmoid* tanh erf erfc softplus elu selu celu gelu silu mish glu sin cos
            lstm* gru* rnn_*
        """,
        Behavior.SATURATES: "sigmoid special_expit softmax _softmax tanh",
        Behavior.INTERPOLATES: "*upsample_*linear* *upsample_bicubic* grid_sampler* *roi_align deform_conv2d",
        Behavior.FACTORISES: "*cholesky* *det *inv *inv_ex inverse *linalg_eig* *linalg_lu* *qr *solve* *svd*",
        Behavior.MEASURES: "sym_size sym_numel sym_stride *_like new_zeros new_ones new_full",
    }
)


def behavior_of(op_type: str) -> Behavior:
    behavior = _BY_FAMILY(op_family(op_type))
    return behavior & ~Behavior.ANY_ORDER if op_type.endswith(".stable") else behavior


def op_family(op_type: str) -> str:
    """Returns "floor" for "aten.floor_.default". The overloads of an op, and its in-place form, share that name."""
    return op_type.partition(".")[2].partition(".")[0].removesuffix("_")
