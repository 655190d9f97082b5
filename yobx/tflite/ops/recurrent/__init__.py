"""The fused recurrent ops. Start at `common`, and then at `lstm_ops`. Importing this package registers them.

A plain float LSTM or RNN becomes one node of ONNX's operator. Any other becomes a Loop, or one step of it.
"""

from yobx.tflite.ops.recurrent import lstm_ops, rnn_ops, svdf_ops

__all__ = ["lstm_ops", "rnn_ops", "svdf_ops"]
