"""Loads TensorFlow.js models, so that they give the answer that TensorFlow.js gives.

`graph_models` turns a graph model into a GraphDef, and `layers_models` turns a layers model into a Keras model. Both
are then audited and loaded like any other graph or Keras file. `weights` reads the shards for both.
"""
