"""Checks an untrusted .pt2 file against lists of what it may hold, before any of it reaches PyTorch.

PyTorch's loader evaluates shape expressions as Python, imports the modules that a tree spec names, looks up each node's
target by name, and pastes names into the source of a function. It does not check that a field has its declared type.
So the JSON is walked along PyTorch's schema: each value must have its field's type, and each field that holds text
must have a rule here.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Any, cast, get_args, get_origin, get_type_hints

import torch

from yobx.torch import ops  # noqa: F401  (It fills `BUILT_IN`.)
from yobx.torch.internals.operators import has_kernel, schema_of
from yobx.torch.internals.pytree import container_type, has_custom_loader
from yobx.torch.internals.serialization import schema
from yobx.torch.loading.shape_expressions import is_arithmetic, is_symbol
from yobx.torch.registry import BUILT_IN


class NotAllowed(Exception):
    """The file holds something that could run code. The message says what."""


#: Text that cannot end a string literal or a format string that it is pasted into.
_INERT = re.compile(r"""[^'"\\{}\x00-\x1f]*""")
_DEVICES = frozenset({"cpu", "cuda", "meta", "mps", "xpu", "hpu", "mtia", "xla"})
#: These targets pick one result of an op, or wrap an op that is audited too.
_WRAPPERS = "operator.getitem", "higher_order.with_effects", "higher_order.auto_functionalized_v2"
#: The argument types that can only feed a computation, and the containers that may hold them.
_PLAIN_TYPES = frozenset(
    {"Tensor", "int", "float", "bool", "complex", "number", "Device", "Generator", "List", "Optional", "Tuple"}
)
#: The arguments of ops that may be strings: they choose a variant, or are a message.
_PLAIN_STRINGS = frozenset(
    {
        *("UPLO", "activation", "api_name", "approximate", "assert_msg", "driver", "equation", "indexing"),
        *("interpolation", "mode", "norm", "ord", "p", "pad_mode", "padding", "padding_side", "reduce", "reduction"),
        *("rounding_mode", "s", "side"),
    }
)


def audit_program(content: Any) -> None:
    """Checks a program's decoded JSON. It raises `NotAllowed`, or `ValueError` if the JSON breaks the schema."""
    _audit(content, schema.ExportedProgram, "the program")


def audit_payloads(content: Any) -> None:
    """Checks the decoded JSON that lists the weights or the constants. It raises as `audit_program` does."""
    _audit(content, schema.PayloadConfig, "the list of tensors")
    for name, payload in content["config"].items():
        if payload["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\w+", payload["path_name"]):
            raise NotAllowed(f"{name!r} is a pickled object")


def audit_unpickled(content: Any) -> None:
    """Checks what PyTorch's restricted unpickler has read: example inputs, or the weights of an older file."""
    pending, seen = [content], set()
    while pending:
        item = pending.pop()
        if isinstance(item, tuple | list | dict):
            if id(item) not in seen:  # A pickle may hold one list many times, or within itself.
                seen.add(id(item))
                pending += [*item, *item.values()] if isinstance(item, dict) else item
        elif isinstance(item, str):
            _check_inert(item)
        elif type(item) not in (torch.Tensor, torch.nn.Parameter, bool, int, float, complex, NoneType, torch.dtype):
            raise NotAllowed(f"a pickle holds a {type(item).__name__}")


def _audit(value: Any, kind: Any, place: str) -> None:
    """Checks a JSON value against the schema's type `kind`. `place` names the value's field, as "Class.field"."""
    origin, inner = get_origin(kind), get_args(kind)
    if NoneType in inner:
        if value is not None:
            _audit(value, inner[0], place)
    elif dataclasses.is_dataclass(kind) and isinstance(value, dict):
        for name, field in _fields(cast(type, kind)).items():  # PyTorch's loader reads no other key.
            if name in value:
                _audit(value[name], field, f"{kind.__name__}.{name}")  # type: ignore[union-attr]
    elif origin is list and isinstance(value, list):
        for item in value:
            _audit(item, inner[0], place)
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            _audit(key, str, place)
            _audit(item, inner[1], place)
    elif kind is str and isinstance(value, str):
        if place not in _TEXT_RULES:
            raise NotAllowed(f"it uses the field {place}, which yobx does not know to be harmless")
        _TEXT_RULES[place](value)
    elif not _is_number(value, kind):
        raise ValueError(f"{place} holds a {type(value).__name__}, against the schema")
    if kind is schema.Graph:
        _audit_string_inputs(value.get("inputs", ()))


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, vars(schema))


def _is_number(value: Any, kind: Any) -> bool:
    if kind is float:  # JSON has no infinity and no NaN, so PyTorch writes their names.
        return isinstance(value, int | float) or value in ("Infinity", "-Infinity", "NaN")
    return isinstance(kind, type) and issubclass(kind, int) and isinstance(value, int)


def _audit_string_inputs(inputs: Any) -> None:
    """Checks the strings among a graph's inputs. PyTorch pastes them into source, without the `repr` that ops get."""
    for argument in inputs:
        _check_inert(argument.get("as_string", ""))


def _allow_any_text(text: str) -> None:
    """Accepts text that PyTorch only compares, shows, or writes with `repr`."""


def _check_inert(text: str) -> None:
    if not _INERT.fullmatch(text):
        raise NotAllowed(f"{text!r} would be pasted into Python source")


def _check_identifier(text: str) -> None:
    if text and not text.isidentifier():
        raise NotAllowed(f"{text!r} would be pasted into Python source")


def _check_attribute_path(text: str) -> None:
    """Checks a dotted path. PyTorch follows it from a module, and sets the attribute at its end."""
    _check_inert(text)
    if any(step.startswith("__") and step.endswith("__") for step in text.split(".")):
        raise NotAllowed(f"{text!r} names one of Python's own attributes")


def _check_submodule(text: str) -> None:
    _check_identifier(text)
    _check_attribute_path(text)


def _check_device(text: str) -> None:
    if text not in _DEVICES:
        raise NotAllowed(f"it names the device {text!r}")


def _check_expression(text: str) -> None:
    if not is_arithmetic(text):
        raise NotAllowed(f"the shape expression {text!r} is more than arithmetic")


def _check_range_key(text: str) -> None:
    """Checks a key of the range constraints. The loader never evaluates it, but counts up to a symbol's number."""
    if re.fullmatch(r"(u|zuf)[\d_\s]+", text) and not is_symbol(text):
        raise ValueError(f"{text!r} is no symbol")


def _check_operator(target: str) -> None:
    found = re.fullmatch(r"torch\.ops\.(aten|prims)\.(\w+)\.([A-Za-z]\w*)", target, re.ASCII)
    name = re.sub(r"^(torch\.ops\.|_(?=operator\.))", "", target)
    if not (name in BUILT_IN or name in _WRAPPERS or (found and _only_computes(*found.groups()))):
        raise NotAllowed(f"it calls {target!r}, which is not one of PyTorch's own tensor ops")


@cache
def _only_computes(namespace: str, name: str, overload: str) -> bool:
    """Whether the op is a kernel, as opposed to a built-in of TorchScript, and takes nothing that could name a file."""
    full_name = f"{namespace}::{name}.{overload}".removesuffix(".default")
    if not has_kernel(full_name):
        return False
    op = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    for argument in schema_of(op).arguments:
        others = set(re.findall(r"\w+", str(argument.type))) - _PLAIN_TYPES
        if others and not (others == {"str"} and argument.name in _PLAIN_STRINGS):
            return False
    return True


def _check_tree_spec(text: str, check_key: Callable[[str], None]) -> None:
    """Checks the JSON text of a `TreeSpec`, and calls `check_key` on each string among its containers' keys."""
    pending = [json.loads(text)[1]]
    for spec in pending:
        pending += spec["children_spec"]
        if spec["type"] in (None, "collections.namedtuple"):  # A leaf, or a name that is looked up in a table.
            continue
        if (kind := container_type(spec["type"])) is None:
            raise ValueError(f"its inputs or outputs are held in a {spec['type']}: import the module that registers it")
        if has_custom_loader(kind):
            raise NotAllowed(f"its inputs or outputs are held in a {spec['type']}, which has a loader of its own")
        keys = [json.loads(spec["context"])]
        for key in keys:
            if isinstance(key, dict):  # As for an enum.
                raise NotAllowed("the nesting of its inputs or outputs names a module to import")
            if isinstance(key, list):
                keys += key
            elif isinstance(key, str):
                check_key(key)


def _rule_for(rule: Callable[[str], None], places: str) -> dict[str, Callable[[str], None]]:
    """Returns the entries of `_TEXT_RULES` for several fields that share one rule."""
    return dict.fromkeys(places.split(), rule)


#: For each field of the schema that may hold text, the check of that text. A dict's check covers its keys too.
_TEXT_RULES: dict[str, Callable[[str], None]] = {
    **_rule_for(_check_expression, "SymExpr.expr_str"),
    **_rule_for(_check_range_key, "ExportedProgram.range_constraints"),
    **_rule_for(_check_operator, "Node.target Argument.as_operator"),
    **_rule_for(_check_device, "Device.type"),
    **_rule_for(_check_submodule, "GraphArgument.name"),
    **_rule_for(
        _check_identifier,
        """Node.name NamedArgument.name TensorArgument.name TokenArgument.name SymIntArgument.as_name
        SymFloatArgument.as_name SymBoolArgument.as_name Graph.tensor_values Graph.sym_int_values Graph.sym_bool_values
        Graph.sym_float_values InputToConstantInputSpec.name UserInputMutationSpec.user_input_name
        GradientToUserInputSpec.user_input_name ModuleCallSignature.forward_arg_names NamedTupleDef.field_names""",
    ),
    **_rule_for(
        _check_attribute_path,
        """InputToParameterSpec.parameter_name InputToBufferSpec.buffer_name
        InputToTensorConstantSpec.tensor_constant_name BufferMutationSpec.buffer_name
        ParameterMutationSpec.parameter_name GradientToParameterSpec.parameter_name ModuleCallEntry.fqn
        PayloadConfig.config""",
    ),
    **_rule_for(_check_inert, "ConstantValue.as_string PayloadMeta.path_name GraphModule.treespec_namedtuple_fields"),
    "ModuleCallSignature.in_spec": lambda text: _check_tree_spec(text, _check_inert),
    "ModuleCallSignature.out_spec": lambda text: _check_tree_spec(text, _allow_any_text),
    # `pt2_files` hides the guards and most of a node's metadata from PyTorch.
    **_rule_for(
        _allow_any_text,
        """Argument.as_string Argument.as_strings Argument.as_string_to_argument Node.metadata GraphModule.metadata
        ExportedProgram.guards_code ExportedProgram.opset_version ExportedProgram.torch_version
        ExportedProgram.verifiers""",
    ),
}
