"""Makes the samples that a file is checked on. A sample is a feed (the inputs of one run) with the source's results.

Start at `generated_feeds`, or at `given_feeds` for the user's own inputs. Generated inputs come from the source alone:

- `source_runner` draws a feed, runs the source on it, and records some runs op by op.
- `survey` learns from those records what each input is used for, and `coverage` what the runs have not reached.
- `input_shapes` gives each input a shape that both sides allow.
- `start_search` finds sizes that the source accepts. `size_variations` and `value_variations` go on from there, the
  latter with the `aims` that the survey suggests.
- `work` estimates what a run will cost, which bounds them all.
"""
