"""A few steps of the example, on the double and on the CPU."""

import importlib

import numpy as np
from metal_double import ROOT

from oracle import assert_close


def test_the_recogniser_trains_and_reads_as_on_the_cpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = importlib.import_module("train_ocr")
    digits, _ = example.load_digits(np.random.default_rng(0))
    lines = example.make_lines(digits, 4, np.random.default_rng(1))
    results = {}
    for device in ("cpu", "mps"):
        state, losses = example.train(digits, 4, device, np.random.default_rng(2))
        images = example.on_device(lines.images, device)
        in_int8 = example.quantize_convolutions(state, images)
        features = in_int8(images)
        assert str(features.device) == device
        results[device] = losses, features, example.recognise(state.params, in_int8, lines, device)
    (losses, features, readings), truth = results["mps"], results["cpu"]
    assert losses[-1] < losses[0]
    assert_close(np.array(losses), np.array(truth[0]))
    # Rounding may move a few of the 8-bit values by one step.
    assert_close(features, truth[1], 1 / 255)
    assert readings == truth[2]
