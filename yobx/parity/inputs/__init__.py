"""Makes the samples that a file is checked on. A sample is a feed (the inputs of one run) with the source's results.

Start at `generated_feeds`, or at `given_feeds` for the user's own inputs. `sampler` searches for sizes that the source
accepts, and `random_values` fills the arrays.
"""
