"""Runs a file in each runtime of the table, always in another process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from yobx.parity.engines.engine import Engine, RunError

Feed = dict[str, np.ndarray]
#: Returns the outputs for each feed, from one loaded model. It raises `RunError`.
Run = Callable[[Path, list[Feed]], list[list[np.ndarray]]]
#: `make benchmark-runtimes` installs the other versions, and onnxruntime-web, into this folder.
OTHER_VERSIONS = Path(sys.prefix, "runtimes")
_SECONDS = 300


def in_engine(name: str, path: Path, feeds: list[Feed], packages: Path | None = None) -> list[list[np.ndarray]]:
    """`packages` is a folder that holds another version of the runtime."""
    with patch.object(sys, "path", [str(packages), *sys.path] if packages else sys.path):
        run = Engine(name).open_file(path)
        return [run(feed, _SECONDS) for feed in feeds]


def by_script(command: list[str], environment: dict[str, str], path: Path, feeds: list[Feed]) -> list[list[np.ndarray]]:
    """The script gets the model and a JSON file with the feeds, and replaces those with the results."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "tensors.json")
        exchange.write_text(json.dumps([{name: _as_json(x) for name, x in feed.items()} for feed in feeds]))
        finished = subprocess.run(
            [*command, str(path), str(exchange)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=_SECONDS,
        )
        if finished.returncode:
            raise RunError(finished.stderr.strip()[-400:])
        return [[*map(_from_json, results)] for results in json.loads(exchange.read_text())]


def _as_json(x: np.ndarray) -> dict[str, object]:
    is_text = x.dtype.kind in "OU"
    data = x.ravel().tolist() if is_text else x.tobytes().hex()
    return {"type": "string" if is_text else x.dtype.name, "dims": x.shape, "data": data}


def _from_json(tensor: dict) -> np.ndarray:
    if tensor["type"] == "string":
        return np.array(tensor["data"], object).reshape(tensor["dims"])
    return np.frombuffer(bytes.fromhex(tensor["data"]), tensor["type"]).reshape(tensor["dims"])


_PYTHON = [sys.executable, "-P", str(Path(__file__).with_name("run_onnxruntime.py"))]
_NODE = ["node", str(Path(__file__).with_name("run_web.cjs"))]
#: Each runtime, with yobx's target for it.
RUNTIMES: dict[str, tuple[str, Run]] = {
    "onnxruntime": ("onnxruntime", partial(by_script, _PYTHON, {})),
    "1.17": ("onnxruntime", partial(by_script, _PYTHON, {"PYTHONPATH": str(OTHER_VERSIONS / "onnxruntime")})),
    "web": ("onnxruntime", partial(by_script, _NODE, {"NODE_PATH": str(OTHER_VERSIONS / "node_modules")})),
    "OpenVINO": ("openvino", partial(in_engine, "openvino")),
    "OpenCV 5": ("opencv", partial(in_engine, "opencv")),
    "OpenCV 4": ("opencv", partial(in_engine, "opencv", packages=OTHER_VERSIONS / "opencv")),
    "tract": ("tract", partial(in_engine, "tract")),
}
