"""Loads a model file as a `Source`. Unless the user trusts the file, it runs no code and reads no other files.

Start at `model_files`, which chooses among `keras_files`, `saved_models` and `graph_files`.
"""
