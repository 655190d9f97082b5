"""Turns a source into a `Program`: an exported module with named inputs, outputs and weights. Start at `programs`."""
