"""Signal handlers run inside a long call, and one that raises ends it."""

import functools
import signal

import numpy as np
import pytest

import gpuops as go
from test_runtime import output_of


def ones(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def lstm(algorithm):
    weights = [(ones(4096, 1), np.zeros((4096, 1024), np.float32))]
    return go.lstm(ones(10_000, 2, 1), weights, algorithm=algorithm)


def ctc(frames, labels, **options):
    """The first sample is short, which leaves the caller waiting for another thread."""
    targets = np.resize([1, 2], (2, labels))
    return go.ctc_loss(ones(frames, 2, 3), targets, [1, frames], [1, labels], **options)


def many_small_products(a):
    return functools.reduce(lambda product, _: go.tanh(product @ a), range(200), a)


# Each takes seconds at least, and little memory.
LONG_CALLS = {
    "sum": lambda: go.sum(ones(2**20, 2**20)),
    "matmul": lambda: go.matmul(ones(512, 2**23), ones(2**23, 512)),
    "conv": lambda: go.conv(ones(1, 1, 2**20), ones(16, 1, 2**18)),
    "conv_grad_weight": lambda: go.conv_grad_weight(
        ones(1, 1, 2**20 + 2**18 - 1), ones(1, 1, 2**20), (1, 1, 2**18)
    ),
    "quantized_conv": lambda: go.quantized_conv(
        ones(1, 4, 2**20, dtype="u1"), 1.0, 0, ones(16, 4, 2**18, dtype="i1"), 1.0, 0, 1.0, 0
    ),
    "max_pool": lambda: go.max_pool(ones(1, 1, 2000, 1000), 100, stride=1),
    "split_batch": lambda: lstm("split_batch"),
    "split_hidden": lambda: lstm("split_hidden"),
    "ctc": lambda: ctc(500_000, 100_000),
    "loop": lambda: ctc(500_000, 4, algorithm="portable"),
    "compiled": lambda: go.compile(many_small_products)(ones(1500, 1500)),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_handler_ends_a_long_call(name):
    """Python alone would run the handler only once, when the call is over."""
    lines = []

    def handler(number, frame):
        lines.append((frame.f_code, frame.f_lasti))
        if lines[-3:] == [lines[-1]] * 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    go.set_num_threads(2)
    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        with pytest.raises(KeyboardInterrupt):
            LONG_CALLS[name]()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert (go.matmul(ones(300, 300), ones(300, 300)) == 300).all()


@pytest.mark.parametrize(
    "prepare",
    [
        "go.set_num_threads(1)",
        "go.set_num_threads(3)",
        pytest.param(
            "import gpuops.torch; gpuops.torch._bridge.follow_threads(); go.set_num_threads(3)",
            id="openmp",
        ),
    ],
)
def test_ctrl_c_ends_a_compiled_step_that_would_take_hours(prepare):
    code = f"""
        import os, signal, threading
        import numpy as np, gpuops as go

        {prepare}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        step = go.compile(lambda a: a @ a.T)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            step(np.broadcast_to(np.float32(1), (512, 2**32)))
        except KeyboardInterrupt:
            print(np.unique(step(np.ones((512, 300), "f"))))
    """
    assert output_of(code) == "[300.]"


def test_an_update_in_place_is_never_left_half_done():
    def update(first, second):
        first = first + 1
        slow = go.sum(go.tanh(go.broadcast_to(first, (2**15, 2**14))))
        return first, second + (slow > 0)

    def handler(number, frame):
        if first[0] != 0:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    first, second = np.zeros(1, np.float32), np.zeros(1, np.float32)
    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        with pytest.raises(KeyboardInterrupt):
            go.compile(update, donate=(0, 1))(first, second)
            signal.pause()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert first == second == 1


def test_a_child_that_another_thread_forked_can_be_interrupted():
    code = """
        import os, signal, threading
        import numpy as np, gpuops as go

        def fork():
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, lambda *_: os._exit(7))
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                signal.setitimer(signal.ITIMER_PROF, 60)  # This one kills.
                go.sum(np.broadcast_to(np.float32(1), (2**22, 2**22)))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        threading.Thread(target=fork).start()
    """
    assert output_of(code) == "7"
