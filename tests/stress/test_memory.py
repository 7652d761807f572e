"""Memory stays flat, and running out of it is an error like any other."""

from pathlib import Path

import pytest

from test_runtime import output_of

pytestmark = pytest.mark.measures_memory
PRELUDE = f"""
        import ctypes, sys
        sys.path.append({str(Path(__file__).parent)!r})
        import numpy as np, gpuops as go
        from memory_cap import memory_cap, process_bytes
        from training import make_batch, make_step

        step, parameters = make_step()
"""


@pytest.mark.parametrize("wrap", ["", "go.compile"])
def test_changing_shapes_hold_memory_flat(wrap, is_full):
    """Each step has a new shape. Every cache is full after the first 400 steps."""
    code = f"""
        step = {wrap}(step)
        lengths = range(3, {503 if is_full else 43})
        shapes = [(frames, batch) for frames in lengths for batch in range(1, 21)]
        step(parameters, *make_batch(*shapes[-1]))

        def in_use():
            go.empty_cache()
            ctypes.CDLL(None).malloc_trim(0)
            return process_bytes("VmRSS")

        for index, shape in enumerate(np.random.default_rng(0).permutation(shapes).tolist()):
            step(parameters, *make_batch(*shape))
            if index == 400:
                print(in_use())
            if index == len(shapes) // 2:
                print(process_bytes("VmHWM"))
        print(process_bytes("VmHWM"), in_use())
    """
    early, peak_by_half, peak, late = (
        int(size) / 2**20 for size in output_of(PRELUDE + code).split()
    )
    print(f"in use: {early:.1f} to {late:.1f} MiB; peak: {peak_by_half:.1f} to {peak:.1f} MiB")
    assert late < early + 4 and peak < peak_by_half + 8


def test_an_oversized_call_fails_before_it_fills_the_memory_that_is_left():
    code = """
        def ones(*shape):
            return np.broadcast_to(np.float32(1), shape)

        image, kernel = ones(3, 32, 15, 11), ones(16, 32, 3, 3)
        labels = np.resize([1, 2], (2, 20_000)), [1, 50_000], [1, 20_000]
        calls = {
            "result": lambda: go.relu(ones(2**29)),
            "temporary": lambda: go.compile(lambda a: go.sum(a @ a.T))(ones(2**15, 2)),
            "plan": lambda: go.conv(image, kernel, padding=[(2**31 - 1, 0), 0]),
            "dilated plan": lambda: go.conv_transpose(image[:, :16], kernel, dilation=(2**30, 1)),
            "reserve": lambda: go.lstm(ones(2**20, 4, 1), [(ones(256, 1), ones(256, 64))]),
            "another thread's scratch": lambda: go.grad(go.ctc_loss)(ones(50_000, 2, 3), *labels),
            "constant": lambda: go.constant(ones(2**29)),
        }
        go.set_num_threads(2)
        batch = make_batch(64, 8)
        expected = float(step(parameters, *batch)[0])
        for name, call in calls.items():
            with memory_cap(1 << 30):
                try:
                    call()
                except MemoryError:
                    assert process_bytes("VmHWM") < 200 << 20, name
                    print(float(step(parameters, *batch)[0]) == expected)
    """
    assert output_of(PRELUDE + code).split() == ["True"] * 7


def test_a_step_survives_any_cap(is_full):
    """Memory runs out in turn for threads, plans, results and scratch."""
    code = f"""
        batch = make_batch(300, 32)
        go.set_num_threads(4)
        outcomes = set()
        for room in range(0, 40 << 20, {1 << 15 if is_full else 1 << 20}):
            go.empty_cache()
            try:
                with memory_cap(room):
                    loss = (go.compile(step) if room % 3 else step)(parameters, *batch)[0]
                outcomes.add(float(loss))
            except MemoryError:
                outcomes.add(None)
        print(outcomes == {{None, float(step(parameters, *batch)[0])}})
    """
    assert output_of(PRELUDE + code) == "True"
