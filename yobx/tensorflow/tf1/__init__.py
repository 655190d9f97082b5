"""Turns a flat graph into a `Source`: one of TensorFlow 1, or an inlined signature. Start at `graph_sources`.

`endpoints` finds the chosen tensors, and `graph_cut` extracts the part between them. `restored_graph` audits that part,
and restores its variables and tables in a session. `replay` then rebuilds the ops as a function, with `tf.while_loop`
and `tf.cond` in place of cycles and dead tensors. yobx converts that function, while `verify` runs the original graph
in the session. If the conversion is refused, `cut_advice` looks for a cut that would get past the refusal.
"""
