"""Tells the diagnosis how each of PyTorch's ops reacts to rounding. See `Behavior`."""

from yobx.frontend.op_behavior import Behavior, behavior_table

_BY_SHORT_NAME = behavior_table(
    {
        Behavior.JUMPS: """
            ceil floor floor_divide floordiv fmod frac heaviside mod remainder round special_round sgn sign signbit
            threshold trunc *quantile *fake_quant* quantize_*
        """,
        Behavior.TIES: "argmax argmin argsort kthvalue max median min mode msort nanmedian sort topk",
        Behavior.SUMS: """
            sum nansum sum_to_size mean nanmean std_mean var_mean cumsum *logsumexp *logcumsumexp linalg__powsum
            *mm *matmul dot vdot tensordot linalg_multi_dot linalg_vecdot einsum linear bilinear _trilinear
            conv?d conv_* *convolution* *avg_pool?d* *upsample_*linear*
        """,
        Behavior.FREE_SIGNS: "linalg_qr linalg_svd* _linalg_svd linalg_eigh _linalg_eigh",
        Behavior.UNDEFINED: "empty* new_empty*",
    }
)


def behavior_of(op_type: str) -> Behavior:
    """Classifies an op such as "aten.floor_.default". All overloads of an op, and its in-place form, behave alike."""
    name = op_type.partition(".")[2].partition(".")[0]
    return _BY_SHORT_NAME(name.removesuffix("_"))
