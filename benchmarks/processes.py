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


def seconds_for(*arguments: str | Path, must_succeed: bool = True) -> float | None:
    """The time from a module's start as a command to its exit, or None if it must succeed and fails."""
    start = time.perf_counter()
    has_failed = subprocess.run([sys.executable, "-m", *arguments], capture_output=True).returncode
    return None if has_failed and must_succeed else time.perf_counter() - start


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
