"""The front end for StableHLO, which serves JAX functions, Flax modules, `jax.export.Exported` and `XlaCallModule`.

`converter` registers a converter for an op, a composite or a custom call. Start at `loader`, which turns a source into
a `StableHloModel`, and at `graph`, which holds a module's tensors and ops.

    tracing/               export a live function, and name its inputs, outputs, axes and weights
    loading/               read and vet the module, and inline its calls
    translation/, ops/     walk that graph, with one converter for each op
    running/               run it op by op, for `verify`

The package imports JAX only when it has work to do, and patches nothing.
"""

from yobx.stablehlo.registry import converter

__all__ = ["converter"]
