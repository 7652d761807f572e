"""What only the double shows: which calls are made, how failures end, and that it sees faults."""

import collections
import contextlib
import ctypes
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import gpuops as go

LIBRARY = os.environ["GPUOPS_DIRECTML_LIBRARY"]
double = ctypes.CDLL(LIBRARY)
double.event_count.restype = ctypes.c_int64


@contextlib.contextmanager
def counting(*names):
    events = collections.Counter({name: -double.event_count(name.encode()) for name in names})
    yield events
    events.update({name: double.event_count(name.encode()) for name in names})


def ones(*shape, dtype=np.float32):
    return go.asarray(np.ones(shape, dtype), device="dml")


def run(code, folder=None, **environment):
    """All that a new process prints."""
    program = "import numpy as np, gpuops as go\n" + textwrap.dedent(code)
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        cwd=folder,
        text=True,
        capture_output=True,
    )
    assert result.returncode in (0, 1), result.stderr
    return result.stdout + result.stderr


def test_the_named_operators_are_used():
    x = ones(1, 2, 5, 7, dtype=np.int8)
    with counting("relu gradients", "quantized convolutions", "recurrent layers") as events:
        go.relu_grad(ones(3, 17), ones(3, 17))
        go.quantized_conv(x, 1, 0, x, 1, None, 1, 3)
        for op, gates in ((go.rnn, 1), (go.gru, 3), (go.lstm, 4)):
            op(ones(2, 17, 1), [(ones(gates, 1), ones(gates, 1))])
    assert list(events.values()) == [1, 1, 3]


def test_a_network_is_one_graph_that_owns_its_constants():
    w, matrix = (go.constant(np.ones(s, np.float32), "dml") for s in [(2, 2, 3), (4, 5)])
    network = go.compile(lambda x: go.tanh(go.relu(go.conv(x, w)) @ matrix))
    with counting("graphs", "dispatches", "fused activations", "owned tensors") as events:
        for _ in range(3):
            assert np.asarray(network(ones(3, 2, 6))).tolist() == [[[1] * 5] * 2] * 3
    assert list(events.values()) == [1, 3, 2, 2]
    assert "2 operators and 2 fused activations" in str(network.explain(ones(3, 2, 6)))


def test_a_loop_is_compiled_once_whatever_its_length():
    def graphs(frames):
        with counting("graphs") as events:
            loss = go.compile(go.grad(lambda x: go.ctc_loss(x, [[1]], [frames], [1])))
            assert np.asarray(loss(ones(frames, 1, 3))).shape == (frames, 1, 3)
        return events["graphs"]

    assert graphs(3) == graphs(300) <= 6


def test_only_reading_waits_and_buffers_are_reused():
    x = ones(1000)
    for _ in range(2):
        with counting("waits", "buffers") as events:
            for _ in range(500):
                x = x * x
        assert events["waits"] == 0
        assert np.asarray(x).sum() == 1000
    assert events["buffers"] == 0


def test_a_host_that_is_far_ahead_still_gets_right_results():
    x = one = ones(1)
    for _ in range(10_000):
        x = x + one
    assert x.item() == 10_001


COMPUTE = """
    def on(device):
        x, w = (go.asarray(np.float32(a), device=device) for a in ([[[1, 2, 4]]], [[[3, 5, 9]]]))
        return go.conv(go.relu(x) - w, w, padding=[(2, 0)]).tolist()
    print("right result" if on("dml") == on("cpu") else "wrong result")
"""


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("", "right result"),
        ("swapped-edges", "wrong result"),
        ("swapped-padding", "wrong result"),
        ("no-wait", "wrong result"),
        ("missing-edge", "every input must be connected"),
        ("short-tensor", "TotalTensorSizeInBytes must be"),
        ("misaligned-binding", "a binding must be aligned"),
        ("output-on-input", "must not be bound for anything else"),
        ("no-barrier", "a barrier must lie between"),
        ("no-transition", "must be in the state"),
        ("no-initialization", "must be initialized before it runs"),
    ],
)
def test_a_planted_fault_is_caught(fault, outcome):
    assert outcome in run(COMPUTE, DOUBLE_FAULT=fault)


def test_hardware_comes_first_and_warp_only_when_asked_for():
    code = """
        print(*go.devices())
        print(-go.asarray(np.float32([2]), device="dml:warp").item())
        go.Device("dml")
    """
    assert run(code, DOUBLE_ADAPTERS="shsh") == "dml:0 dml:1 cpu\n-2.0\n"
    for adapters in ("s", "bs"):
        output = run(code, DOUBLE_ADAPTERS=adapters)
        assert output.startswith("cpu\n-2.0\n")
        assert "DeviceError" in output and "no GPU supports Direct3D 12; 'dml:warp'" in output


@pytest.mark.parametrize(("choice", "outcome"), [("", "False True\n"), ("1", "True False\n")])
def test_metacommands_run_only_when_asked_for_and_are_not_deterministic(choice, outcome):
    code = f"""
        import ctypes
        x = go.asarray(np.ones((1, 1, 3), "f"), device="dml")
        (timing,) = go.find_algorithms(go.conv, x, x)
        graphs = ctypes.CDLL({LIBRARY!r}).event_count(b"graphs with metacommands")
        print(graphs > 0, timing.algorithm.deterministic)
    """
    assert run(code, GPUOPS_DIRECTML_METACOMMANDS=choice) == outcome


def test_the_oldest_directml_is_given_no_groups():
    code = """
        def on(device):
            rng = np.random.default_rng(0)
            arrays = [rng.integers(-3, 4, s, np.int8) for s in [(2, 6, 5, 6), (9, 2, 2, 2), 9]]
            q, k, _ = arrays = [go.asarray(a, device=device) for a in arrays]
            x, w, bias = (go.astype(a, np.float32) for a in arrays)
            y, pull = go.vjp(lambda *args: go.conv(*args, stride=2, groups=3), x, w, bias)
            quantized = go.quantized_conv(q, 1, 0, k, 1, 0, 1, 0, groups=3)
            return [np.asarray(a).round().tolist() for a in (y, *pull(y), quantized)]
        print(on("dml") == on("cpu"))
    """
    assert run(code, DOUBLE_FEATURE_LEVEL="5000") == "True\n"


def test_an_old_directml_is_refused_with_the_cure():
    output = run("go.Device('dml')", DOUBLE_FEATURE_LEVEL="4000")
    assert "DeviceError" in output and "feature level 4.0, but 5.0 is needed" in output
    assert "Microsoft.AI.DirectML" in output and "GPUOPS_DIRECTML_LIBRARY" in output


def test_no_library_is_taken_from_the_working_directory():
    folder, name = os.path.split(LIBRARY)
    output = run("go.Device('dml')", folder, GPUOPS_DIRECTML_LIBRARY=f"./{name}")
    assert "DeviceError" in output and "must be a full path" in output


def test_a_missing_library_is_a_device_error(tmp_path):
    output = run("go.Device('dml')", GPUOPS_DIRECTML_LIBRARY=str(tmp_path / "absent"))
    assert "DeviceError" in output and "could not load" in output


def test_a_type_that_the_adapter_lacks_is_unsupported():
    code = "go.astype(go.asarray(np.float32([1]), device='dml'), np.float16)"
    assert "UnsupportedError: astype: dml:0 has no float16" in run(code, DOUBLE_NO_FLOAT16="1")


def test_removal_is_a_device_error_with_its_reason():
    output = run(f"""
        import ctypes
        x = go.asarray(np.ones(3, "f"), device="dml") + 1
        ctypes.CDLL({LIBRARY!r}).remove_device(ctypes.c_uint32(0x887A0006))
        for use in (x.numpy, lambda: x + 1, lambda: go.exp(x), lambda: go.pad(x, 999)):
            try:
                use()
            except go.DeviceError as error:
                print(error)
        print(go.add(np.ones(1), 1))
    """)
    assert output.count("was removed: DXGI_ERROR_DEVICE_HUNG") == 4
    assert output.endswith("[2.]\n")


def test_memory_that_queued_work_holds_is_waited_for():
    code = """
        x = go.asarray(np.ones(250_000, "f"), device="dml")
        for size in range(1, 30):
            y = go.pad(x, (0, 50_000 * size))
            del y
            y = go.asarray(np.ones(250_000, "f"), device="dml")
        try:
            go.pad(x, 10**7)
        except MemoryError:
            print(go.sum(x + y).item())
    """
    assert run(code, DOUBLE_MEMORY="12000000") == "500000.0\n"
