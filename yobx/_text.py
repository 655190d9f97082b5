"""Formats names, shapes and errors from a model or a framework, so that they are safe to show."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Escapes control characters, so that a name cannot move the cursor or forge a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def shell_line(words: Sequence[str]) -> str:
    """Returns a command that is safe to paste into this system's shell."""
    return printable(subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words))


def format_shape(shape: Iterable[object] | None) -> str:
    return "[unknown rank]" if shape is None else f"[{', '.join('?' if d is None else str(d) for d in shape)}]"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def brief(error: BaseException | str, limit: int = 600) -> str:
    """Returns an error's message on one line. A long message loses its middle, since the cause is often at the end."""
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split()) or type(error).__name__
    return printable(text if len(text) <= limit else f"{text[: limit // 3]} ... {text[-2 * limit // 3 :]}")
