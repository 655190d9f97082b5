"""Writes models and their companion files to disk, without leaving a partial file or overwriting an input.

Start at `model_writer.save_model`. `atomic` replaces files in one step, `data_files` names the files for external
weights, and `protection` refuses an output path that is also an input.
"""
