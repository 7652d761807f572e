"""Batching, shared memory, autorelease pools and errors, as the double sees them."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from metal_double import count, on_gpu, python

import gpuops as go
from gpuops import _native


@pytest.fixture(autouse=True)
def pools_are_sound():
    (on_gpu([0]) + 1).numpy()  # Leaves the queue empty.
    yield
    assert count("open pools") == count("autoreleased with no pool") == 0


def test_nothing_waits_until_a_result_is_read():
    x, waits, commits = on_gpu([0], np.int32), count("waits"), count("commits")
    for _ in range(200):
        x = x + 1
    assert count("waits") == waits
    assert 0 < count("commits") - commits < 10
    assert x.item() == 200


def test_reading_a_finished_result_leaves_later_work_alone():
    done = -on_gpu([1])
    done.numpy()
    later, commits = -done, count("commits")
    assert done.item() == -1 and count("commits") == commits
    assert later.item() == 1


def test_the_cpu_does_not_run_ahead_without_limit():
    x, most = on_gpu([1], np.int32), 0
    for _ in range(3000):
        x = -x
        most = max(most, count("MPSCommandBuffer"))
    assert x.item() == 1 and most < 20


def test_numpy_reads_a_result_in_place():
    y = on_gpu(np.arange(12).reshape(3, 4)) * 2
    whole, part = y.numpy(), np.asarray(y[::-1, 1])
    assert np.shares_memory(whole, part) and not whole.flags.writeable
    del y
    for _ in range(5):
        (on_gpu(np.zeros((3, 4))) + 1).numpy()
    assert part.tolist() == [18, 10, 2]


def test_an_upload_does_not_overtake_work_on_a_reused_buffer():
    blits = count("blits")
    results = [-on_gpu([value] * 3, np.int8) for value in range(20)]
    assert count("blits") > blits
    assert [result.tolist() for result in results] == [[-value] * 3 for value in range(20)]


def test_a_compiled_function_copies_no_temporary():
    function = go.compile(lambda x: go.exp(go.exp(go.exp(x) ** x) ** x))
    x = on_gpu(np.zeros(9))
    function(x).numpy()
    blits = count("blits")
    np.testing.assert_allclose(function(x), np.e, rtol=1e-6)
    assert count("blits") == blits


def test_objects_and_buffers_are_let_go():
    def live_after(steps):
        for _ in range(steps):
            go.max_pool(on_gpu(np.ones((1, 1, 4, 4))).transpose(), 1).numpy()
        gc.collect()
        _native.empty_cache()
        return [count(name) for name in ("DoubleBuffer", "MPSGraphTensorData", "NSMutableArray")]

    assert live_after(2) == live_after(50)


# The double puts each seventh graph into a command buffer that only MPS sees.
@pytest.mark.parametrize("turn", range(7))
def test_a_failed_command_buffer_is_a_device_error(turn):
    count("graph runs", (turn - count("graph runs")) % 7)
    x = on_gpu([1, 2])
    count("command buffers to fail", 1)
    spoilt = go.relu(x)
    dependent = -spoilt
    with pytest.raises(go.DeviceError, match="the double was told to fail"):
        dependent.numpy()
    for use in (spoilt.numpy, dependent.numpy, lambda: -spoilt, lambda: go.astype(spoilt, "int8")):
        with pytest.raises(go.DeviceError, match="this array was lost"):
            use()
    assert go.pad(go.relu(on_gpu([-1, 2])), 1).tolist() == [0, 0, 2, 0]


def test_a_failed_compilation_is_a_device_error():
    x, negate = on_gpu([1, 2]), go.compile(lambda x: -go.relu(x))
    count("compilations to fail", 1)
    with pytest.raises(go.DeviceError, match=r"could not compile.*the double was told to fail"):
        negate(x)
    assert negate(x).tolist() == [-1, -2]


def test_running_out_of_memory():
    with pytest.raises(MemoryError):
        go.broadcast_to(on_gpu([1]), (2**15, 2**16 - 1)) * 2
    assert (on_gpu([1]) * 2).item() == 2


def test_threads_share_the_queue():
    def count_up(start):
        x = on_gpu(np.full(50_000, start))
        for _ in range(30):
            x = x + 1
        return set(x.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_up, range(8))) == [{start + 30} for start in range(8)]


def test_a_forked_child_gets_an_error():
    x = on_gpu([1])
    if (child := os.fork()) == 0:
        try:
            go.exp(x)
        except go.DeviceError as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_machine_without_a_gpu_says_so():
    status, output = python("-m", "gpuops", "check", "--device=mps", METAL_DOUBLE_HAS_NO_GPU="1")
    assert status == 2 and "Metal finds no GPU" in output
