import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    ours: Callable
    truth: Callable
    make_args: Callable  # From a `Draw`.
    has_algorithms: bool = False  # Then `ours` takes `algorithm`.
    float32_gradient_tolerance: float = 2e-5

    def args(self):
        return self.make_args(Draw(zlib.crc32(self.name.encode())))

    def __str__(self):
        return self.name


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale)

    def positive(self, *shape):
        return np.asarray(self.rng.uniform(0.5, 2, shape))

    def integers(self, low, high, *shape):
        return self.rng.integers(low, high, shape)


def normal(*shapes):
    return lambda draw: tuple(draw(*shape) for shape in shapes)


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
