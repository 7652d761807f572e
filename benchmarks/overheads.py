"""Prints what a training step costs besides time: memory, new shapes, and the import."""

import argparse
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness import channels_last, normal
from suites import training
from suites.layers import initial_parameters

RECOGNISER = functools.partial(training.recogniser, "lstm")
MODELS: dict[str, training.Model] = {
    "recogniser": RECOGNISER,
    "ResNet-18": training.resnet18,
    "MobileNetV2": training.mobilenet_v2,
}


def output_of(*arguments: str) -> float:
    return float(subprocess.check_output([sys.executable, *arguments]))


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def peak_megabytes(name: str, side: str) -> float:
    """How far a few steps raise the resident set of this process, which must be new."""
    rng = np.random.default_rng(0)
    photos = normal(rng, 16, 3, 224, 224), rng.integers(0, 1000, 16)
    images, *rest = training.lines(rng, 32, 224) if name == "recogniser" else photos
    images = channels_last(images)
    start = initial_parameters(MODELS[name], images, *rest)
    if side == "gpuops":
        step = training.gpuops_step(MODELS[name], *start)
    else:
        step = training.torch_step(MODELS[name], *start, torch.channels_last)
    before = megabytes("VmRSS")
    for _ in range(4):
        step(images, *rest)
    return megabytes("VmHWM") - before


def seconds(step: Callable[..., Any], batches: list[Any]) -> float:
    start = time.perf_counter()
    for batch in batches:
        step(*batch)
    return time.perf_counter() - start


def new_width_ratio() -> float:
    """Steps that each bring a width never seen before, over as many steps at their mean width."""
    rng = np.random.default_rng(0)
    fixed = training.lines(rng, 32, 224)
    step = training.gpuops_step(RECOGNISER, *initial_parameters(RECOGNISER, *fixed))
    changing = [training.lines(rng, 32, int(width)) for width in rng.permutation(range(174, 275))]
    seconds(step, [fixed] * 5)
    return seconds(step, changing) / seconds(step, [fixed] * len(changing))


def import_milliseconds() -> float:
    code = "import numpy, time; t = time.time(); import gpuops; print(time.time() - t)"
    return 1e3 * statistics.median(output_of("-c", code) for _ in range(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peak", nargs=2, help=argparse.SUPPRESS)
    if peak := parser.parse_args().peak:
        print(peak_megabytes(*peak))
        return
    for name in MODELS:
        ours, theirs = (output_of(__file__, "--peak", name, side) for side in ("gpuops", "PyTorch"))
        print(f"peak memory, {name}: {ours:.0f} MiB, {ours / theirs:.2f} of PyTorch's (target 0.7)")
    print(f"a new width at every step: {new_width_ratio():.2f}x the time (target 1.3x)")
    print(f"import, after NumPy's: {import_milliseconds():.0f} ms (target 30 ms)")


if __name__ == "__main__":
    main()
