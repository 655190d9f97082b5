"""Passes after which a file does less arithmetic than its source. Start at `selection`."""
