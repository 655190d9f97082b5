"""Runs LiteRT in a worker, since some kernels abort the process."""

from ai_edge_litert.interpreter import OpResolverType

from tests.tflite.support import LiteRT


def answers(content, kernels, feed, count):
    """The outputs of `count` calls in a row."""
    litert = LiteRT(content, OpResolverType[kernels])
    return [litert(*feed) for _ in range(count)]
