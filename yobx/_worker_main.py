"""The program that a `Worker` runs: `python _worker_main.py MODULE_FILE`.

It reads pickled requests from its standard input. A request is the name of a function of the module, and that
function's arguments. A reply is a pair of a result and an error message, of which one is None.
A reply's arrays follow its pickle as plain bytes, which saves copying them.
Neither this program nor the module imports yobx, so that the worker starts quickly.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import sys
from contextlib import suppress
from typing import BinaryIO


def serve(module_file: str) -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a runtime prints must not end up among the replies.
    spec = importlib.util.spec_from_file_location("served", module_file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    while True:
        name, arguments = pickle.load(requests)
        _send(_reply(module, name, arguments), replies)


def _reply(module: object, name: str, arguments: tuple[object, ...]) -> tuple[object, str | None]:
    try:
        return getattr(module, name)(*arguments), None
    except Exception as error:  # The runtimes' errors share no narrower base class.
        return None, str(error) or type(error).__name__


def _send(reply: object, stream: BinaryIO) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
    parts = [buffer.raw() for buffer in buffers]
    pickle.dump((pickled, [part.nbytes for part in parts]), stream, pickle.HIGHEST_PROTOCOL)
    stream.writelines(parts)
    stream.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        serve(sys.argv[1])
