"""Many threads at once, and what is left alive when they or the process end."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from training import make_batch, make_step

import gpuops as go
from oracle import assert_close
from test_runtime import output_of


def test_eight_threads_share_a_step_while_its_caches_churn(is_full):
    """There are more layouts than a trace keeps plans for, and settings change all the time."""
    eager, parameters = make_step()
    step = go.compile(eager)
    batches = [make_batch(frames, 8) for frames in (20, 31, 64)]
    expected = [eager(parameters, *batch) for batch in batches]
    disturbances = [
        go.empty_cache,
        lambda: go.find_algorithms(go.conv, batches[0][0], parameters["w"], padding=1),
        *(lambda count=count: go.set_num_threads(count) for count in (1, 2, 5)),
    ]

    def work(index):
        x, labels, *lengths = batches[index % 3]
        x = np.repeat(x, 1 + index % 11, 2)[..., :: 1 + index % 11]
        if index % 23 == 0:
            disturbances[index % len(disturbances)]()
        if index % 7 == 0:
            with pytest.raises(ValueError, match="ctc_loss: each label"):
                step(parameters, x, -labels, *lengths)
        function = step if index % 5 else eager
        assert_close(function(parameters, x, labels, *lengths), expected[index % 3])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(20_000 if is_full else 300)))


@pytest.mark.parametrize("size", [4, 1000, 1_000_000])
def test_a_view_outlives_all_that_it_came_from(size):
    def sources():
        x = np.arange(size, dtype=np.float32)
        yield go.asarray(x.copy())
        yield go.asarray(torch.tensor(x))
        yield go.asarray(memoryview(x.copy()))
        yield go.constant(x)
        yield go.relu(x)
        yield go.compile(lambda a: go.relu(a)[1:])(np.arange(-1, size, dtype=np.float32))
        yield go.grad(lambda a: go.sum(a * a / 2))(x)

    takes = [lambda a: go.asarray(a)[1:], np.from_dlpack, torch.from_dlpack, np.asarray]
    # The thread that made them ends too.
    with ThreadPoolExecutor(1) as pool:
        views = pool.submit(lambda: [take(a) for take in takes for a in sources()]).result()
    gc.collect()
    # These would get any memory that had been let go.
    others = [go.negative(np.ones(size, np.float32)) for _ in views]
    del others
    go.empty_cache()
    for view in views:
        assert np.array_equal(np.asarray(view), np.arange(size - len(view), size))


def test_exit_with_live_tensors_and_busy_daemon_threads(is_full):
    code = """
        import os, sys, threading
        import numpy as np, gpuops as go

        go.set_num_threads(3)
        x, w = np.ones((4, 16, 32, 32), "f"), go.constant(np.ones((16, 16, 3, 3), "f"))
        step = go.compile(go.grad(lambda x: go.sum(go.conv(x, w))))
        live = [go.asarray(x), step(x), go.relu(w).__dlpack__(), np.from_dlpack(go.asarray(x))]
        live += [go.vjp(go.tanh, x), step, live]
        sys.kept_to_the_end = live

        class Late:
            def __del__(self, call=go.relu, x=x, write=os.write):
                write(1, b"%d" % call(x).size)

        def work(call, started):
            while True:
                call(x.copy())
                started.set()

        for call in (step, step, go.exp, go.grad(go.sum), lambda x: go.sum(x[0, 0, 0].tolist())):
            started = threading.Event()
            threading.Thread(target=work, args=(call, started), daemon=True).start()
            started.wait()
        sys.modules["late"] = Late()
    """
    for _ in range(50 if is_full else 1):
        assert output_of(code) == "65536"
