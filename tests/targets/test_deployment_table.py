"""The table on the page about deployment, as a test."""

import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.runtimes
def test_no_file_is_wrong_and_portable_works_wherever_the_peers_file_does():
    finished = subprocess.run([sys.executable, "-m", "benchmarks.runtimes"], cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
