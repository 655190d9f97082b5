import numpy as np
import tensorflow as tf

from tests.support import floats, ints
from tests.tensorflow.oracle import Case, every_way, unary

N, R = tf.nn, tf.raw_ops


def ctc(logits, labels, lengths):
    loss = tf.compat.v1.nn.ctc_loss(tf.sparse.from_dense(labels), logits, lengths)
    return loss, [N.ctc_greedy_decoder(logits, lengths, merge, blank) for merge, blank in ((True, None), (False, 0))]


def cells(x, h):
    peepholes = {name: floats(3, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    lstm = {"x": x, "cs_prev": h * 2, "h_prev": h, "w": floats(5, 12), "b": floats(12), **peepholes}
    gru = R.GRUBlockCell(x=x, h_prev=h, w_ru=floats(5, 6), w_c=floats(5, 3), b_ru=floats(6), b_c=floats(3))
    return R.LSTMBlockCell(**lstm), R.LSTMBlockCell(use_peephole=True, cell_clip=0.5, forget_bias=0.2, **lstm), gru


test_losses_and_cells = every_way(
    {
        "l2": unary(N.l2_loss, floats(3, 2), floats(0, 2)),
        "cross_entropy": Case(
            lambda x, y: R.SoftmaxCrossEntropyWithLogits(features=x, labels=y),
            [[floats(n, 4) * 30, floats(n, 4, low=0, high=1)] for n in (1, 3)],
        ),
        "sparse_cross_entropy": Case(
            lambda x, y: R.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y),
            [[floats(3, 4), ints(3, low=0, high=4)], [np.float32([[-np.inf, 1]]), np.int32([1])]],
        ),
        "ctc": Case(
            ctc,
            [
                [floats(8, 3, 4), np.int32([[1, 1, 2], [2, 0, 0], [1, 2, 0]]), np.int32([8, 3, 5])],
                [floats(2, 1, 3), np.int32([[1]]), np.int32([2])],
            ],
        ),
        "block_cells": Case(cells, [[floats(n, 2), floats(n, 3)] for n in (1, 4)], atol=3e-6),
    }
)
