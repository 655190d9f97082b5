"""Loads TensorFlow.js models, so that they give the answer that TensorFlow.js gives.

`graph_models` turns a graph model into a GraphDef, and `layers_models` turns a layers model into a Keras model. Both
then take the way of any other such file, with its audit. `weights` reads the shards for both.
"""
