import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import gpuops as go
from gpuops import _native
from oracle import assert_close

X, W = np.ones((2, 16, 12, 12), np.float32), np.ones((16, 16, 3, 3), np.float32)
SEQUENCE = np.ones((5, 2, 4), np.float32)
STORED = Path(__file__).parent / "data" / "tuning-1.json"


def convolve(x, w):
    return go.conv(x, w, padding=1)


def explanation():
    return go.compile(convolve).explain(X, W)


@pytest.mark.parametrize(
    ("kind", "op", "args"),
    [
        ("conv_forward", go.conv, (X, W)),
        ("conv_backward_data", go.conv_grad_input, (X, W, (2, 16, 14, 14))),
        ("conv_backward_filter", go.conv_grad_weight, (X, X[..., 2:, 2:], W.shape)),
        ("rnn", go.rnn, (SEQUENCE, [(np.eye(4, dtype=np.float32),) * 2] * 2)),
        ("ctc_loss", go.ctc_loss, (SEQUENCE, [1, 2], [5, 5], [1, 1])),
    ],
)
def test_each_kind_has_real_choices(kind, op, args):
    timings = go.find_algorithms(op, *args)
    assert len({timing.algorithm for timing in timings}) == len(timings) >= 2
    assert timings == sorted(timings, key=lambda timing: timing.seconds)
    plans = set()
    for timing in timings:
        algorithm = pickle.loads(pickle.dumps(timing.algorithm))
        assert algorithm == go.Algorithm(kind, algorithm.name, "cpu", True)
        assert timing.seconds > 0 and timing.workspace_bytes >= 0
        assert_close(op(*args, algorithm=algorithm.name), op(*args))
        plans.add(go.compile(lambda algorithm: op(*args, algorithm=algorithm)).explain(algorithm))
    assert len(plans) == len(timings)


def test_ops_without_algorithms_are_refused():
    with pytest.raises(ValueError, match="find_algorithms: op must be"):
        go.find_algorithms(go.relu, X)


def test_tuning_survives_a_round_trip(tmp_path):
    path = tmp_path / "tuning.json"
    assert "lowest estimated cost" in explanation()
    assert_close(go.compile(convolve, tune=True)(X, W), convolve(X, W))
    go.save_tuning(path)
    assert os.listdir(tmp_path) == [path.name]

    document = json.loads(path.read_text())
    for name in ("implicit_gemm", "winograd_2x2"):
        document["entries"][-1]["algorithm"] = name
        path.write_text(json.dumps(document))
        go.load_tuning(path)
        assert f"{name} (measured fastest)" in explanation()


@pytest.mark.parametrize("field", ["device", "library", "algorithm"])
def test_entries_from_elsewhere_are_ignored_but_kept(tmp_path, field):
    path = tmp_path / "tuning.json"
    go.find_algorithms(convolve, X, W)
    go.save_tuning(path)
    document = json.loads(path.read_text())
    document["entries"] = [document["entries"][-1] | {field: "another"}]
    path.write_text(json.dumps(document))

    _native.clear_tuning()
    go.load_tuning(path)
    assert "lowest estimated cost" in explanation()
    go.save_tuning(path)
    assert document["entries"][0] in json.loads(path.read_text())["entries"]


def test_a_version_1_file_opens_whole(tmp_path):
    go.load_tuning(STORED)
    go.save_tuning(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(STORED.read_text())


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff\xfe\xfd" + data,
        lambda data: b"[" * 100_000,
        lambda data: b"[]",
        lambda data: data.replace(b'"version": 1', b'"version": 2'),
        lambda data: data.replace(b'"problem"', b'"trouble"'),
        lambda data: data.replace(b"implicit", rb"\ud800"),
    ],
)
def test_a_damaged_file_is_refused_and_changes_nothing(tmp_path, damage):
    path = tmp_path / "tuning.json"
    path.write_bytes(damage(STORED.read_bytes()))
    with pytest.raises(ValueError, match=r"load_tuning: .*tuning\.json"):
        go.load_tuning(path)
    assert not _native.tuning_entries()


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    path = tmp_path / "tuning.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        go.save_tuning(path)
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "old")
