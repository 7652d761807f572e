"""Without 8-bit dot products, the CPU takes 3x3 layers through Winograd's domain in integers."""

import numpy as np
import pytest

import gpuops as go
from oracle import assert_same
from test_quantized import TYPES, by_definition, draw_arguments

pytestmark = pytest.mark.usefixtures("instruction_set")


def explanation(args, **options):
    return go.compile(lambda *args: go.quantized_conv(*args, **options)).explain(*args)


def test_drawn_layers_are_exact(rng):
    for _ in range(20):
        batch, channels, outputs = rng.integers([1, 32, 16], [4, 100, 150])
        options = dict(
            dilation=rng.integers(1, 3, 2).tolist(), padding=rng.integers(0, 6, (2, 2)).tolist()
        )
        shapes = (batch, channels, *rng.integers(16, 30, 2)), (outputs, channels, 3, 3)
        args = draw_arguments(rng, *shapes, *rng.choice(TYPES, 3), rng.integers(2))
        assert "Winograd" in str(explanation(args, **options))
        assert_same(go.quantized_conv(*args, **options), by_definition(*args, **options))


@pytest.mark.parametrize("channels", [917, 918])
def test_the_largest_sums_keep_their_sign(rng, channels):
    shapes = (1, channels, 10, 10), (16, channels, 3, 3)
    args = draw_arguments(rng, *shapes, np.uint8, np.uint8, np.int8, False)
    args[0][:], args[2], args[6] = 255, np.uint8(0), np.float32(2000)
    args[3][::2], args[5][::2] = 255, 0
    args[3][1::2], args[5][1::2] = 0, 255
    assert ("Winograd" in str(explanation(args))) == (channels == 917)
    assert_same(go.quantized_conv(*args), by_definition(*args))
