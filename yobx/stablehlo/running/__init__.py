"""Runs a module op by op, for `verify` and the diagnosis. Start at `recorder`."""
