"""Works out the arguments that get a module past a refusal. Start at `dynamic_shapes`.

`narrowing` rules sizes out, `repairs` mends a `dynamic_shapes` that does not fit the inputs, `examples` guesses missing
inputs, and `literals` writes the result so that it can be pasted.
"""
