"""Runs each conversion in a process of its own, and stops one that takes too much."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

MEMORY_LIMIT, TIME_LIMIT = 12e9, 600


def measure(tool: str, name: str, folder: Path) -> dict[str, Any]:
    """The worker's figures, or {"failure": why}. Its file is `model.onnx` in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    result = folder / "result.json"
    result.unlink(missing_ok=True)
    command = [sys.executable, "-m", "benchmarks.worker", tool, name, str(folder)]
    worker, start = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), time.monotonic()
    while worker.poll() is None:
        if worker.memory_info().rss > MEMORY_LIMIT or time.monotonic() - start > TIME_LIMIT:
            worker.kill()
            worker.wait()
            return {"failure": "stopped"}
        time.sleep(0.2)
    return json.loads(result.read_text()) if result.exists() else {"failure": "failed"}
