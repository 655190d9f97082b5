"""Converts a TFLite graph. Start at `walk`. `quantization` writes the nodes between levels and real numbers."""
