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


def test_the_largest_transforms_fit_in_16_bits(rng):
    """Each channel has its own signs along the two axes, so all the worst patterns occur."""

    def patterns(batch, size):
        rows, columns = rng.choice([-1, 1], (2, batch, 64, size))
        return rows[..., None] * columns[..., None, :] > 0

    args = draw_arguments(rng, (2, 64, 24, 24), (16, 64, 3, 3), np.uint8, np.int8, np.int8, True)
    args[0] = np.where(patterns(2, 24), 255, 0).astype(np.uint8)
    args[3] = np.where(patterns(16, 3), -128, 127).astype(np.int8)
    args[1], args[4][:], args[6] = np.float32(1), 1, np.float32(20_000)
    for zero in (0, 255):
        args[2] = np.uint8(zero)
        assert_same(go.quantized_conv(*args, padding=1), by_definition(*args, padding=1))


@pytest.mark.parametrize("total", [131_586, 131_587, -131_586, -131_587, -200_000])
def test_large_tiles_are_left_when_a_sum_could_need_their_bits(rng, total):
    args = draw_arguments(rng, (1, 200, 18, 18), (16, 200, 3, 3), np.uint8, np.int8, np.int8, True)
    args[0][:], args[2], args[3][:] = 255, np.uint8(0), 0
    args[3][-1] = (total // 1800 + (np.arange(1800) < total % 1800)).reshape(200, 3, 3)
    # The bias leaves a small number, in which every bit of the sum shows.
    args[1], args[4][:], args[6], args[7] = np.float32(0.5), 1, np.float32(1), np.int8(0)
    args[8][-1] = 42 - 255 * total
    explained = str(explanation(args))
    assert "4x4 tiles" in explained or "8-bit dot products" in explained
    for w in (args[3], go.constant(args[3])):
        assert_same(go.quantized_conv(*args[:3], w, *args[4:]), by_definition(*args))
