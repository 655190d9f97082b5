"""The walk over a module's ops. Start at `scope`, which says how a tensor is held while it is converted."""
