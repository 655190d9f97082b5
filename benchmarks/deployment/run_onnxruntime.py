"""Runs a model in whichever onnxruntime is on the path. `runners.by_script` describes the arguments."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def decoded(tensor: dict) -> np.ndarray:
    dtype, data = tensor["type"], tensor["data"]
    return (np.array(data, object) if dtype == "string" else np.frombuffer(bytes.fromhex(data), dtype)).reshape(
        tensor["dims"]
    )


def encoded(y: np.ndarray) -> dict:
    dtype, data = ("string", y.ravel().tolist()) if y.dtype == object else (y.dtype.name, y.tobytes().hex())
    return {"type": dtype, "dims": y.shape, "data": data}


if __name__ == "__main__":
    session, exchange = onnxruntime.InferenceSession(sys.argv[1]), Path(sys.argv[2])
    feeds = [{name: decoded(x) for name, x in feed.items()} for feed in json.loads(exchange.read_text())]
    exchange.write_text(json.dumps([[*map(encoded, session.run(None, feed))] for feed in feeds]))
