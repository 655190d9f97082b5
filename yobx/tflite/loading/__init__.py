"""Reads a TFLite file, and prepares the one graph that is converted.

Start at `reader`, which decodes weights with `buffers`. `entry_points` chooses a signature and cuts its graph, `state`
makes the variables explicit, and `dequantization` turns a quantised model into a float one.
"""
