"""Graph queries that passes share. They replace no node.

Start at `patterns`, which has the basic helpers for matching. `polynomials` matches arithmetic however it is grouped,
`axis_maps` follows axes through Transposes, and `loop_bodies` matches inside a Loop. `value_ranges` bounds the size of
values, and `error_flow` finds where a rounding error matters.
"""
