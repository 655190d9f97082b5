"""ONNX's operator schemas in a form that is fast to query, and the classes of operators that passes treat alike."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

from yobx.builder.dtypes import DType, parse_type

#: Operators where each element of the result depends only on the operands at that position, after broadcasting.
ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu
    Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu
    Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor""".split()  # noqa: SIM905
)
#: Operators where each element of the result is an element of the first operand.
REARRANGING = frozenset(
    {"Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
REDUCTIONS = frozenset(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)
#: Operators that may give different results for the same operands.
RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


@dataclass(frozen=True)
class Schema:
    """One version of an operator. A type variable is "T", or "tensor(int64)" where the type is fixed."""

    definition: OpSchema
    #: The opset that introduced this version.
    since: int
    #: The type variable of each formal input, and below of each output. A variadic parameter is listed once.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The type variables whose operands may each have another type, such as a Loop's state.
    mixed: frozenset[str]
    #: The tensor dtypes that each type variable allows.
    allowed: dict[str, frozenset[DType]]
    #: The `AttributeProto` type of each attribute.
    attributes: dict[str, int]
    #: Whether ONNX defines the operator as a function of other operators.
    is_function: bool
    input_counts: range

    def input_variable(self, index: int) -> str:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output_variable(self, index: int) -> str:
        return self.outputs[min(index, len(self.outputs) - 1)]

    def only_dtype(self, variable: str) -> DType | None:
        """Returns the dtype of a type variable that allows exactly one, and None otherwise."""
        allowed = self.allowed[variable]
        return next(iter(allowed)) if len(allowed) == 1 else None


@cache
def find_schema(op_type: str, domain: str, version: int) -> Schema | None:
    """Returns the operator's schema in opset `version` of `domain`, or None if ONNX has no such operator there."""
    try:
        definition: Any = onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None
    parameters = [*definition.inputs, *definition.outputs]
    return Schema(
        definition=definition,
        since=definition.since_version,
        inputs=tuple(p.type_str for p in definition.inputs),
        outputs=tuple(p.type_str for p in definition.outputs),
        mixed=frozenset(p.type_str for p in parameters if not p.is_homogeneous),
        allowed={p.type_str: frozenset(d for d in map(parse_type, p.types) if d is not None) for p in parameters},
        attributes={name: attribute.type.value for name, attribute in definition.attributes.items()},
        is_function=definition.has_function or definition.has_context_dependent_function,
        input_counts=range(definition.min_input, definition.max_input + 1),
    )
