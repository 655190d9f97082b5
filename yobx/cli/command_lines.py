"""Rewrites the command that the user typed, with the options that get past a refusal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import typer
from typer.core import TyperCommand

from yobx._text import shell_line

#: The flag for each argument of `to_onnx` that a remedy may have.
FLAGS = {
    "inputs": "--inputs",
    "outputs": "--outputs",
    "dynamic_shapes": "--shape",
    "signature": "--signature",
    "dequantize": "--dequantize",
    "tag": "--tag",
    "opset": "--opset",
    "trust_code": "--trust-code",
}


class RememberingCommand(TyperCommand):
    """A command that keeps its arguments as they were typed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)
        return super().parse_args(ctx, args)


@dataclass(frozen=True)
class CommandLine:
    program: Sequence[str]
    arguments: Sequence[str]
    flags: Mapping[str, str] = field(default_factory=FLAGS.copy)

    @classmethod
    def of(cls, ctx: typer.Context) -> CommandLine:
        return cls(["yobx", ctx.info_name or ""], ctx.meta["typed"])

    def with_remedy(self, remedy: Mapping[str, Any]) -> str | None:
        """Returns the command with these arguments of `to_onnx`, ready to paste. None if one of them has no flag."""
        if not remedy.keys() <= self.flags.keys():
            return None
        replaced = {self.flags[name] for name, value in remedy.items() if value is not True}
        values = {name: value for name, value in remedy.items() if name != "dynamic_shapes"}
        shapes = {name.removesuffix(":0"): sizes for name, sizes in (remedy.get("dynamic_shapes") or {}).items()}
        if shapes and "inputs" in remedy:
            values["inputs"] = [_with_sizes(name, shapes.get(name.removesuffix(":0"))) for name in remedy["inputs"]]
        added = [word for name, value in values.items() for word in _words(self.flags[name], value)]
        if "inputs" not in remedy:
            for name, sizes in (remedy.get("dynamic_shapes") or {}).items():
                added += [self.flags["dynamic_shapes"], f"{name}={','.join(map(str, sizes))}"]
        words = [*self.program, *_without(replaced, self.arguments), *added]
        return shell_line(words)


def _without(flags: set[str], arguments: Sequence[str]) -> Iterator[str]:
    """Yields the arguments except for these flags, each of which has a value."""
    remaining = iter(arguments)
    for word in remaining:
        if word in flags:
            next(remaining, None)
        elif word.partition("=")[0] not in flags:
            yield word


def _with_sizes(name: str, sizes: Sequence[int | str] | None) -> str:
    return name if sizes is None else f"{name}[{','.join(map(str, sizes))}]"


def _words(flag: str, value: Any) -> list[str]:
    if value is True:
        return [flag]
    return [flag, ",".join(value) if isinstance(value, list) else str(value)]
