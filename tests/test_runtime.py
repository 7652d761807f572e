"""Threads, processes, caches, the environment and the command line."""

import inspect
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuops as go
from gpuops import _check, _native
from oracle import assert_same

X, W = (
    np.random.default_rng(0).standard_normal(s, np.float32)
    for s in [(4, 16, 32, 32), (16, 16, 3, 3)]
)


def python(*arguments, **environment):
    inherited = {
        k: v for k, v in os.environ.items() if k not in ("OMP_NUM_THREADS", "GPUOPS_CPU_ISA")
    }
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=120
    )


def output_of(code, **environment):
    result = python("-c", textwrap.dedent(code), **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_concurrent_callers_get_the_same_bits():
    gradient = go.grad(lambda x, w: go.sum(go.tanh(go.conv(x, w))), (0, 1))
    step = go.compile(gradient)
    expected = [gradient(X[:n], W) for n in range(1, 5)]

    def work(index):
        assert_same((step if index % 3 else gradient)(X[: index % 4 + 1], W), expected[index % 4])

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(400)))) == 400


def test_a_compiled_function_frees_the_gil():
    step = go.compile(lambda a: a @ a @ a)
    a = np.eye(500, dtype=np.float32)
    step(a)
    go_on, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(go_on.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the other thread runs only if this one lets go.
    try:
        thread.start()
        go_on.set()
        assert any(step(a) is not None and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_fork_while_other_threads_work():
    code = """
        import os, signal, threading
        import numpy as np, gpuops as go

        go.set_num_threads(3)
        x, w = np.ones((4, 16, 40, 40), "f"), np.ones((16, 16, 3, 3), "f")
        expected, stop = go.conv(x, w), threading.Event()

        def churn():
            while not stop.is_set():
                go.conv(x[..., : np.random.randint(9, 40)], w)

        thread = threading.Thread(target=churn)
        thread.start()
        statuses = set()
        for _ in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                is_right = np.array_equal(go.conv(x, w), expected)
                os._exit(0 if is_right and len(os.listdir("/proc/self/task")) >= 3 else 1)
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        print(statuses)
    """
    assert output_of(code) == "{0}"


def test_default_thread_count():
    report = "import gpuops; print(gpuops.get_num_threads())"
    assert output_of(report, OMP_NUM_THREADS="1,4") == "1"
    assert output_of(report, OMP_NUM_THREADS="many") == output_of(report)
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert output_of(pin + report) == "1"


def test_small_calls_wake_no_threads_and_import_is_light():
    code = """
        import os, sys
        import numpy as np
        before = len(os.listdir("/proc/self/task"))
        import gpuops as go
        go.relu(go.conv(np.ones((1, 4, 8, 8)), np.ones((4, 4, 3, 3))))
        started = len(os.listdir("/proc/self/task")) - before
        print(started, {"torch", "ml_dtypes"} & set(sys.modules))
    """
    assert output_of(code) == "0 set()"


@pytest.mark.parametrize("name", _native.instruction_sets())
def test_the_environment_caps_the_instruction_set(name):
    assert f", {name}, threads" in python("-m", "gpuops", "info", GPUOPS_CPU_ISA=name).stdout


def test_an_unknown_instruction_set_is_refused():
    result = python("-m", "gpuops", "info", GPUOPS_CPU_ISA="mmx")
    assert result.returncode == 2 and "GPUOPS_CPU_ISA must be one of" in result.stderr


def test_caches_are_bounded():
    go.empty_cache()
    x = np.ones(300_000, np.float32)
    for size in range(1000, 300_000, 200):
        go.relu(x[:size])
    assert _native.cached_plans() == 1024
    assert 0 < _native.idle_bytes() < 4 * x.nbytes
    go.empty_cache()
    assert _native.idle_bytes() == 0


def test_info():
    result = python("-m", "gpuops", "info")
    assert result.returncode == 0
    assert all(word in result.stdout for word in (go.__version__, "cpu:", "cuDNN", "DirectML"))


def test_check():
    result = python("-m", "gpuops", "check", "--device", "cpu")
    assert result.returncode == 0, result.stdout
    missing = python("-m", "gpuops", "check", "--device", "dml:99")
    assert missing.returncode == 2 and "not available" in missing.stderr


def test_check_covers_every_op():
    ops = {
        name for name, f in vars(go).items() if inspect.isfunction(f) and "._ops." in f.__module__
    }
    assert {name for name, _, _ in _check.calls()} == ops


def test_check_notices_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(go, "tanh", lambda x: x * (1.001 if x.dtype == np.float32 else 1))
    assert not _check.check(go.Device("cpu"))
    assert capsys.readouterr().out.count("FAILED") == 1


@pytest.mark.parametrize("wrap", ["", "go.compile"])
def test_exit_while_a_daemon_thread_works(wrap):
    code = f"""
        import threading, time
        import numpy as np, gpuops as go

        def work(function={wrap}(go.exp)):
            while True:
                function(np.ones(100_000, "f"))

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert output_of(code) == "done"
