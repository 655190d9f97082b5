import errno
import os
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import yobx
from tests.support import ROOT, assert_same, floats, run
from yobx._pipeline import check_model
from yobx.builder import GraphBuilder, export
from yobx.output import model_writer
from yobx.output.model_writer import save_model
from yobx.targets import ONNXRUNTIME

X = floats(2, 600)


def exported(weights):
    g = GraphBuilder()
    y = g.op.MatMul(g.make_tensor_input("x", np.float32, ("n", 600)), g.op.Transpose(g.make_initializer("w", weights)))
    g.make_tensor_output(g.op.Add(g.op.Mul(y, 0.5), floats(len(weights))))
    return export.export(g)


def assert_holds(path, weights):
    onnx.checker.check_model(path, full_check=True)
    assert_same(run(path, X), [0.5 * X @ weights.T + floats(len(weights))], atol=1e-3)


def test_the_streamed_file_has_protobufs_own_bytes(tmp_path):
    model = exported(floats(3000, 600))
    save_model(model, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_bytes() == model.to_proto().SerializeToString()
    assert_holds(tmp_path / "model.onnx", floats(3000, 600))


def test_checking_and_saving_copy_no_whole_weight(tmp_path):
    weights = np.zeros((20000, 600), np.float32)
    tracemalloc.start()
    model = exported(weights)
    check_model(model, ONNXRUNTIME)
    save_model(model, tmp_path / "model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 4


def data_file(path):
    (name,) = {
        entry.value
        for x in onnx.load(path, load_external_data=False).graph.initializer
        for entry in x.external_data
        if entry.key == "location"
    }
    return path.with_name(name)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


@pytest.mark.parametrize("external_data", [False, True])
def test_a_renamed_model_keeps_its_weights(tmp_path, external_data):
    path = tmp_path / "my model.onnx"
    save_model(exported(floats(500, 600)), path, external_data=True)
    assert path.stat().st_size < 2000
    backup = path.rename(tmp_path / "backup.onnx")
    save_model(exported(floats(500, 600, seed=1)), path, external_data)
    assert_holds(path, floats(500, 600, seed=1))
    assert_holds(backup, floats(500, 600))


def test_equal_weights_share_their_data_file(tmp_path):
    save_model(model := exported(floats(500, 600)), path := tmp_path / "model.onnx", external_data=True)
    before = data_file(path).stat().st_ino
    save_model(model, path, external_data=True)
    assert (data_file(path).stat().st_ino, len(list(tmp_path.iterdir()))) == (before, 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.write_bytes(bytes(data.stat().st_size)),
        lambda data: data.chmod(0o400),
        lambda data: data.with_name("hard link").hardlink_to(data),
        lambda data: data.symlink_to(data.rename(data.with_name("moved"))),
    ],
)
def test_a_file_that_has_the_data_files_name_is_left_alone(tmp_path, change):
    save_model(model := exported(floats(500, 600)), path := tmp_path / "model.onnx", external_data=True)
    change(data := data_file(path))
    before = data.read_bytes(), data.lstat()[:4]
    save_model(model, path, external_data=True)
    assert (data.read_bytes(), data.lstat()[:4]) == before
    assert_holds(path, floats(500, 600))


def test_a_save_that_another_overtakes_keeps_its_weights(tmp_path, monkeypatch):
    def overtaken(source, target):
        if Path(target) == path:
            monkeypatch.undo()
            save_model(exported(floats(500, 600, seed=1)), path, external_data=True)
        os.rename(source, target)

    path = tmp_path / "model.onnx"
    monkeypatch.setattr(os, "replace", overtaken)
    save_model(exported(floats(500, 600)), path, external_data=True)
    assert_holds(path, floats(500, 600))


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o440])
def test_weights_have_the_models_permissions_from_their_first_byte(tmp_path, monkeypatch, mode):
    def watched(array, chunks=model_writer._chunks):
        seen.update(modes(tmp_path))
        return chunks(array)

    seen, path = set(), tmp_path / "model.onnx"
    path.touch()
    path.chmod(mode)
    monkeypatch.setattr(model_writer, "_chunks", watched)
    save_model(exported(floats(500, 600)), path, external_data=True)
    assert seen == modes(tmp_path) == {mode}


@pytest.mark.parametrize("folder", [".", "versions"])
def test_a_model_that_was_saved_through_a_link_loads_by_both_paths(tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    (link := tmp_path / "current.onnx").symlink_to(f"{folder}/1.onnx")
    save_model(exported(floats(500, 600)), link, external_data=True)
    assert link.is_symlink()
    for path in (link, link.resolve()):
        assert_holds(path, floats(500, 600))


STOPPED_SAVE = """
import pathlib, signal, sys
from tests.output.test_model_writer import exported, floats, model_writer, save_model

def stopping(array, chunks=model_writer._chunks):
    signal.raise_signal(signal.SIGHUP)
    signal.raise_signal(signal.SIGTERM)
    return chunks(array)

signal.signal(signal.SIGHUP, getattr(signal, sys.argv[2]))
model_writer._chunks = stopping
save_model(exported(floats(500, 600)), pathlib.Path(sys.argv[1]), external_data=True)
"""


@pytest.mark.parametrize(("on_hangup", "killer"), [("SIG_DFL", signal.SIGHUP), ("SIG_IGN", signal.SIGTERM)])
def test_a_signal_removes_the_drafts_and_still_kills(tmp_path, on_hangup, killer):
    command = [sys.executable, "-c", STOPPED_SAVE, tmp_path / "model.onnx", on_hangup]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == -killer
    assert not list(tmp_path.iterdir())


def test_past_protobufs_limit_the_weights_move_out(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "PROTOBUF_LIMIT", 100_000)
    model = exported(floats(500, 600))
    save_model(model, tmp_path / "model.onnx")
    assert len(list(tmp_path.glob("model.onnx.*.data"))) == 1
    for refused in (model.to_proto, lambda: save_model(model, tmp_path / "one.onnx", external_data=False)):
        with pytest.raises(yobx.ConversionError, match="2 GB"):
            refused()


@pytest.mark.parametrize("external_data", [False, True])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_model_and_nothing_else(tmp_path, monkeypatch, external_data, failure):
    def fail_midway(array):
        yield memoryview(b"half")
        raise failure

    path = tmp_path / "model.onnx"
    save_model(exported(floats(500, 600)), path, external_data)
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(model_writer, "_chunks", fail_midway)
    with pytest.raises(yobx.ConversionError if isinstance(failure, OSError) else KeyboardInterrupt):
        save_model(exported(floats(500, 600, seed=1)), path, external_data)
    assert sorted(tmp_path.iterdir()) == before
    assert_holds(path, floats(500, 600))


KILLED_SAVE = """
import os, pathlib, signal, sys
from tests.output.test_model_writer import exported, floats, save_model

steps = iter(range(int(sys.argv[2])))
def die_in_time(event, arguments):
    if event in ("os.rename", "os.remove") and next(steps, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)

model = exported(floats(500, 600, seed=1))
sys.addaudithook(die_in_time)
save_model(model, pathlib.Path(sys.argv[1]), external_data=True)
"""


def test_a_kill_at_any_step_leaves_the_old_model_or_the_new_one(tmp_path):
    seeds, status = [], None
    while status != 0:
        (folder := tmp_path / str(len(seeds))).mkdir()
        save_model(exported(floats(500, 600)), path := folder / "model.onnx", external_data=True)
        old, command = path.read_bytes(), [sys.executable, "-c", KILLED_SAVE, path, str(len(seeds))]
        status = subprocess.run(command, cwd=ROOT, check=False).returncode
        assert status in (0, -signal.SIGKILL)
        seeds.append(int(path.read_bytes() != old))
        assert_holds(path, floats(500, 600, seed=seeds[-1]))
    assert (seeds[0], seeds[-2]) == (0, 1)


def test_saving_writes_through_a_link_and_keeps_the_mode(tmp_path):
    real, link = tmp_path / "real.onnx", tmp_path / "link.onnx"
    real.touch(0o600)
    link.symlink_to(real)
    save_model(exported(floats(5, 600)), link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert_holds(real, floats(5, 600))


@pytest.mark.parametrize("name", [".", "missing/model.onnx"])
def test_a_path_that_cannot_be_written_is_refused(tmp_path, name):
    with pytest.raises(yobx.ConversionError, match="cannot write"):
        save_model(exported(floats(5, 600)), tmp_path / name)
