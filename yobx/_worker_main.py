"""The program that a `Worker` runs: `python _worker_main.py MODULE_FILE`.

It reads pickled requests from its standard input. A request is the name of a function of the module, and that
function's arguments. A reply is a pair of a result and an error message, of which one is None.
Neither this program nor the module imports yobx, so that the worker starts quickly.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import sys
from contextlib import suppress


def serve(module_file: str) -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a runtime prints must not end up among the replies.
    spec = importlib.util.spec_from_file_location("served", module_file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    while True:
        name, arguments = pickle.load(requests)
        reply: tuple[object, str | None]
        try:
            reply = getattr(module, name)(*arguments), None
        except Exception as error:  # The runtimes' errors share no narrower base class.
            reply = None, str(error) or type(error).__name__
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        serve(sys.argv[1])
