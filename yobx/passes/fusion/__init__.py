"""Passes that replace several nodes with one operator, or fold them into a neighbour's weights or attributes.

Start at `pads`, the shortest pass. Two modules are not passes: `moments` does the matching for `normalizations`, and
`recurrent_cells` does it for `recurrent`.
"""
