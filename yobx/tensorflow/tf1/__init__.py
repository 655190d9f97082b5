"""Turns a graph in TensorFlow 1's style into a `Source`. Start at `graph_sources`.

`graph_cut` extracts the part between the chosen tensors. `stored_graph` audits that part, and restores its variables
and tables in a session. `replay` then rebuilds the ops as a function, with `tf.while_loop` and `tf.cond` in place of
cycles and dead tensors. yobx converts that function, while `verify` runs the original graph in the session.
"""
