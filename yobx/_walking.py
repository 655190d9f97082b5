"""What the front ends' walks share: registering converters, checking their results and gathering refusals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from yobx._errors import ConversionError, Refusal, UnsupportedOpsError
from yobx._text import brief, format_shape, printable
from yobx.builder.dtypes import DType, dtype_name
from yobx.builder.protocol import Dim
from yobx.builder.protocol import GraphBuilderExtendedProtocol as Builder
from yobx.builder.provenance import Origin, provenance

YOBX_FOLDER = str(Path(__file__).parent)
_F = TypeVar("_F", bound=Callable[..., Any])
_ADVICE = """
To add a converter, register it as below, or pass it as extra_converters={{{op_type!r}: convert}}.
For a command, put it in a file and name that with --import.

    @yobx.{frontend}.converter({op_type!r})
    def convert(g, sts, outputs, {argument}):
        x = sts[{first_input}.name]
        return g.op.Relu(x)  # in its place, the ONNX nodes that compute the op
"""


def registering(table: dict[str, Any], op_types: Iterable[str]) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        table.update(dict.fromkeys(op_types, function))
        return function

    return register


def users_line(frames: Iterable[tuple[str, int | str]], libraries: tuple[str, ...]) -> str | None:
    """The first "file:line" among these that is the user's own."""
    for file, line in frames:
        if not file.startswith((*libraries, YOBX_FOLDER, "<")) and "site-packages" not in file:
            return f"{Path(file).name}:{line}"
    return None


def check_value(g: Builder, value: str, dtype: DType, expected: Sequence[Dim] | None, framework: str) -> None:
    """Compares a converter's result with what the framework inferred, and takes over the sizes that it knows."""
    shape = g.get_shape(value)
    if shape is not None and expected is not None:
        differ = (isinstance(a, int) and b is not None and a != b for a, b in zip(shape, expected, strict=True))
        if len(shape) != len(expected) or any(differ):
            shapes = f"{format_shape(s if isinstance(s, int) else None for s in shape)}"
            raise ConversionError(f"its converter gave shape {shapes} where {framework} has {format_shape(expected)}")
    g.annotate(value, dtype=dtype, shape=expected)
    if g.get_type(value) != dtype:
        names = f"{dtype_name(g.get_type(value))} where {framework} has {dtype_name(dtype)}"
        raise ConversionError(f"its converter gave dtype {names}")


class Findings:
    """The ops that a walk refused or dropped."""

    def __init__(self) -> None:
        #: Each with the exception behind it, if its converter has a bug.
        self._refusals: dict[Refusal, Exception | None] = {}
        self._dropped: dict[str, dict[str, None]] = {}

    def refuse(self, origin: Origin, reason: str, fault: Exception | None = None) -> None:
        self._refusals.setdefault(Refusal(origin.op_type, origin.path, reason, origin.line()), fault)

    @property
    def count(self) -> int:
        return len(self._refusals)

    def keep_first(self, count: int) -> None:
        """Forgets the later refusals, for an attempt that will be made again."""
        self._refusals = dict(list(self._refusals.items())[:count])

    def drop(self, op_type: str, path: str) -> None:
        self._dropped.setdefault(op_type, {})[path] = None

    @contextmanager
    def converting(self, g: Builder, origin: Origin) -> Iterator[None]:
        """Attributes the block's nodes to an op, and turns an error in it into a refusal of that op."""
        try:
            with provenance(g).originating_from(origin):
                yield
        except ConversionError as error:
            self.refuse(origin, brief(error))
        except Exception as error:
            self.refuse(origin, f"its converter raised {type(error).__name__}: {brief(error)}", error)

    def report(
        self, g: Builder, words: Mapping[str, str], is_built_in: Callable[[str], bool], is_users: Callable[[str], bool]
    ) -> None:
        """Raises if anything was refused. `words` are the front end's own, for the advice."""
        if refusals := list(self._refusals):
            wanted = sorted((r.op_type for r in refusals if not is_users(r.op_type)), key=is_built_in)
            advice = _ADVICE.format(op_type=wanted[0], **words) if wanted else ""
            raise UnsupportedOpsError(refusals, advice) from next(filter(None, self._refusals.values()), None)
        for op_type, paths in self._dropped.items():
            first = printable(next(iter(paths)))
            g.warn(f"Dropped {op_type} ({len(paths)}x, first at {first}): the file does not run it.")
