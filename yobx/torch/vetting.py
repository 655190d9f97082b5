"""Reads a .pt2 archive before PyTorch does, and refuses one whose loading or running could run code from it.

PyTorch's loader unpickles, evaluates shape expressions as Python, imports the modules that a tree spec names, looks up
each node's target by name, and pastes names into the source of a function.
"""

from __future__ import annotations

import ast
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.utils._sympy.functions
from torch.export.pt2_archive import PT2ArchiveReader
from torch.utils._pytree import tree_flatten_with_path

from yobx._errors import ConversionError
from yobx._text import brief, printable
from yobx.torch.registry import BUILT_IN

_FUNCTIONS = frozenset(
    {
        *("Abs", "Add", "And", "Eq", "Equality", "ExprCondPair", "Float", "Ge", "GreaterThan", "Gt", "Integer", "Le"),
        *("LessThan", "Lt", "Max", "Min", "Mul", "Ne", "Not", "Or", "Piecewise", "Pow", "Rational", "Symbol"),
        *("StrictGreaterThan", "StrictLessThan", "Unequality", "ceiling", "floor", "sqrt", "CeilDiv", "Where"),
        *torch.utils._sympy.functions.__all__,
    }
)
_ARITHMETIC = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.operator, ast.unaryop, ast.cmpop, ast.Load
#: Text that cannot end a string literal or a format string that it is pasted into.
_INERT = re.compile(r"""[^'"\\{}\x00-\x1f]*""")
_TOUCH_FILES = frozenset({"from_file", "save", "load"})
#: They hold a graph, or the name of an op that is vetted too, and nothing else.
_HARMLESS = "operator.getitem", "higher_order.with_effects", "higher_order.auto_functionalized_v2"


def vet(archive: PT2ArchiveReader, path: Path) -> None:
    if (risk := next(_risks(archive), None)) is not None:
        raise ConversionError(
            f"{printable(path)} was not loaded, since it may run code: {brief(risk, 200)}. If you trust the file, pass"
            " --trust-code, or trust_code=True."
        )


def _risks(archive: PT2ArchiveReader) -> Iterator[str]:
    files = archive.get_file_names()
    if any(name.startswith("data/aotinductor/") for name in files):
        yield "it holds a compiled library"
    # By the names that the loader asks for, so that both read the same records.
    for file in (name for name in files if name.startswith("models/")):
        model = file[len("models/") : -len(".json")]
        yield from _in_pickle(archive, f"data/sample_inputs/{model}.pt")
        for kind in ("weights", "constants"):
            if f"data/{kind}/{model}.pt" in files:
                yield from _in_pickle(archive, f"data/{kind}/{model}.pt")
                continue
            for name, payload in json.loads(archive.read_string(f"data/{kind}/{model}_{kind}_config.json"))[
                "config"
            ].items():
                if payload["use_pickle"] or (kind == "constants" and not payload["path_name"].startswith("tensor_")):
                    yield f"{name!r} is a pickled object"
                yield from _in_text(name)
        yield from _in_graph(json.loads(archive.read_bytes(file)), ())


def _in_pickle(archive: PT2ArchiveReader, name: str) -> Iterator[str]:
    data = archive.read_bytes(name)
    try:
        content = torch.load(io.BytesIO(data), weights_only=True) if data else ()
    except Exception:  # After any error, the loader would unpickle it without limits.
        yield f"the pickle {name} holds more than tensors and plain values"
        return
    for steps, leaf in tree_flatten_with_path(content)[0]:
        for item in (leaf, *(getattr(step, "key", None) for step in steps)):
            yield from _in_text(item)


def _in_text(text: Any) -> Iterator[str]:
    if isinstance(text, str | bytes) and not (isinstance(text, str) and _INERT.fullmatch(text)):
        yield f"{text!r} would be pasted into Python source"


def _in_graph(item: Any, keys: tuple[str, ...]) -> Iterator[str]:
    """`keys` lead to the item."""
    key = keys[-1] if keys else ""
    if key in ("metadata", "guards_code"):
        return
    if key == "expr_str":
        if not _is_arithmetic(item):
            yield f"the shape expression {item!r} is more than arithmetic"
    elif key in ("target", "as_operator"):
        if not _is_known_op(item):
            yield f"it calls {item!r}, which is not one of PyTorch's own tensor ops"
    elif key in ("in_spec", "out_spec"):
        yield from _in_spec(json.loads(item)[1])
    elif key in ("name", "as_name") or (key in ("forward_arg_names", "field_names") and not isinstance(item, list)):
        if item and not (isinstance(item, str) and item.isidentifier()):
            yield f"{item!r} would be pasted into Python source"
    elif isinstance(item, dict):
        for inner, value in item.items():
            yield from _in_text(inner)
            yield from _in_graph(value, (*keys, inner))
    elif isinstance(item, list):
        for value in item:
            yield from _in_graph(value, keys)
    elif not (key in ("as_string", "as_strings") and "arg" in keys and "nodes" in keys):  # Those are written by repr.
        yield from _in_text(item)


def _in_spec(spec: dict[str, Any]) -> Iterator[str]:
    context = spec["context"]
    if spec["type"] == "collections.defaultdict" or "__enum__" in str(keys := _decoded(context)):
        yield "the nesting of its inputs or outputs names a module to import"
        return
    for key in torch.utils._pytree.tree_leaves(keys):
        yield from _in_text(key)
    for child in spec["children_spec"]:
        yield from _in_spec(child)


def _decoded(context: Any) -> Any:
    """A context is JSON, except where its type has a form of its own."""
    try:
        return json.loads(context)
    except (TypeError, ValueError):
        return json.dumps(context) if isinstance(context, dict) else context


def _is_known_op(target: Any) -> bool:
    if not isinstance(target, str):
        return False
    if found := re.fullmatch(r"torch\.ops\.(aten|prims)\.(\w+)\.([A-Za-z]\w*)", target):
        return (
            found[2] not in _TOUCH_FILES
            and found[3] in getattr(getattr(getattr(torch.ops, found[1]), found[2], None), "overloads", list)()
        )
    name = re.sub(r"^(torch\.ops\.(?=higher_order)|_(?=operator))", "", target)
    return name in _HARMLESS or (name in BUILT_IN and not name.startswith("aten"))


def _is_arithmetic(text: Any) -> bool:
    try:
        return isinstance(text, str) and _is_plain(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        return False


def _is_plain(tree: ast.AST) -> bool:
    """SymPy evaluates a string wherever it meets one, except as a symbol's name or a float's digits."""
    if isinstance(tree, ast.Constant):
        return isinstance(tree.value, int | float)
    if isinstance(tree, ast.Name):
        return bool(re.fullmatch(r"[a-z]{1,2}\d+|oo|int_oo|true|false", tree.id))
    if not isinstance(tree, ast.Call):
        return isinstance(tree, _ARITHMETIC) and all(map(_is_plain, ast.iter_child_nodes(tree)))
    name, arguments = getattr(tree.func, "id", ""), list(tree.args)
    if name in ("Symbol", "Float") and arguments and isinstance(arguments[0], ast.Constant):
        pattern = r"[a-z]{1,2}\d+" if name == "Symbol" else r"[-+.\deE]+"
        if not re.fullmatch(pattern, str(arguments.pop(0).value)):  # type: ignore[attr-defined]
            return False
    is_known = name in _FUNCTIONS or bool(re.fullmatch(r"OpaqueUnaryFn_\w+|BitwiseFn_\w+", name))
    return is_known and all(map(_is_plain, [*arguments, *(keyword.value for keyword in tree.keywords)]))
