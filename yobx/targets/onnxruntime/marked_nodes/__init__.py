"""Guards for the nodes that carry a mark (`yobx.builder.marks`) which onnxruntime's kernel does not honour.

Start at `rules`, whose table has the guard for each operator and mark. `recurrent` is a pass of its own. A node
without a mark is left alone, since it is a converter's own bookkeeping or comes from a file that is being optimised.
"""
