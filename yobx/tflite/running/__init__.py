"""Runs a model, or a part of one, in LiteRT.

Start at `program`. It writes a graph as a flatbuffer with `serialization`, and has `litert_worker` run that in a
process of its own, since LiteRT aborts on some files and inputs. `recorder` runs a graph op by op, for `verify`.
"""
