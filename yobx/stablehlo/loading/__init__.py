"""Reads a serialised StableHLO module into a `Block`. Start at `modules`."""
