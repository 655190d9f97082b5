"""Finds the attributes that a converter reads, from the strings in its code and in the code that it calls."""

import inspect
from functools import partial
from types import CodeType, FunctionType, ModuleType

from yobx.tensorflow.internals import op_definition
from yobx.tensorflow.registry import BUILT_IN, COMPLEX


def settings_of(op_type):
    """The attributes of an OpDef, without the dtypes and counts that the op's inputs and outputs show."""
    definition = op_definition(op_type)
    arguments = [*definition.input_arg, *definition.output_arg]
    shown = {name for x in arguments for name in (x.type_attr, x.number_attr, x.type_list_attr)}
    return {attribute.name for attribute in definition.attr} - shown


def unread_settings(op_type):
    """Those that one of the op's converters does not read."""
    converters = [table[op_type] for table in (BUILT_IN, COMPLEX) if op_type in table]
    return {name for convert in converters for name in settings_of(op_type) - _strings(convert, op_type)}


def _strings(convert, op_type):
    found, seen, waiting = set(), set(), [convert]
    while waiting:
        item = waiting.pop()
        if item is BUILT_IN:  # A converter for complex values hands their parts to the one for real values.
            waiting.append(BUILT_IN.get(op_type))
        elif isinstance(item, str):
            found.add(item)
        elif id(item) not in seen:
            seen.add(id(item))
            waiting += _parts(item)
    return found


def _parts(item):
    if isinstance(item, tuple | list | frozenset | set):
        return list(item)
    if isinstance(item, CodeType):
        return list(item.co_consts)
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, property):
        return [item.fget]
    if not isinstance(item, FunctionType | type) or not _is_ours(item):
        return []
    if isinstance(item, type):
        return list(vars(item).values())
    names = set(_names(item.__code__))
    used = [value for name, value in item.__globals__.items() if name in names]
    members = [getattr(x, name, None) for x in used if isinstance(x, ModuleType) and _is_ours(x) for name in names]
    return [item.__code__, *used, *members, *inspect.getclosurevars(item).nonlocals.values()]


def _names(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_ours(item):
    name = (
        item.__globals__["__name__"] if isinstance(item, FunctionType) else getattr(item, "__module__", item.__name__)
    )
    return name.startswith("yobx.tensorflow")
