"""Checks a finished model and writes it to disk."""
