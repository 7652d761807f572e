"""AVX2's 8-bit products saturate, so they are for calls whose x or weights have only 7 bits."""

import itertools

import numpy as np
import pytest

import gpuops as go
from cases.case import channels_last
from oracle import assert_same
from test_narrow_layers import draw_layer
from test_quantized import TYPES, by_definition, draw_arguments

pytestmark = pytest.mark.usefixtures("instruction_set")


def from_lowest(distances, dtype):
    return (np.asarray(distances) + np.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize("small", ["x", "w"])
def test_drawn_layers_are_exact(rng, small):
    for _ in range(25):
        x, w, options = draw_layer(rng, *rng.integers(1, [3, 40, 50]))
        x_type, w_type, y_type = rng.choice(TYPES, 3)
        args = draw_arguments(rng, x, w, x_type, w_type, y_type, True)
        if small == "x":
            args[0], args[2] = (from_lowest(rng.integers(0, 128, s), x_type) for s in (x, ()))
        else:
            args[3] = from_lowest(rng.integers(64, 193, w), w_type)
        assert_same(go.quantized_conv(*args, **options), by_definition(*args, **options))


@pytest.mark.parametrize(("kernel", "stride", "groups"), [(1, 1, 1), (3, 2, 1), (1, 1, 2)])
def test_one_large_pixel_is_noticed_wherever_it_lies(rng, kernel, stride, groups):
    x_shape, w_shape = (2, 8, 121, 121), (34, 8 // groups, kernel, kernel)
    args = draw_arguments(rng, x_shape, w_shape, np.uint8, np.int8, np.int8, True)
    args[2], args[3][:], args[4][:], args[8][:] = np.uint8(0), 127, 1, 0
    args[1], args[6], args[7] = np.float32(1), np.float32(3000), np.int8(0)
    options = dict(stride=stride, groups=groups)
    for place in [(0, 0, 0), (1, 120, 120), *rng.integers(0, [2, 121, 121], (6, 3))]:
        args[0] = channels_last(np.zeros(x_shape, np.uint8))
        args[0][place[0], :, place[1], place[2]] = 255
        assert_same(go.quantized_conv(*args, **options), by_definition(*args, **options))


@pytest.mark.parametrize(("x_type", "w_type"), list(itertools.product(TYPES, TYPES)))
def test_values_at_the_limits_are_exact(rng, x_type, w_type):
    """The bias leaves of a sum only what saturating would take away."""
    x_shape, w_shape = (2, 4, 150, 150), (3, 4, 1, 1)
    args = draw_arguments(rng, x_shape, w_shape, x_type, w_type, np.int8, True)
    args[1], args[4][:], args[6], args[7] = np.float32(0.5), 1, np.float32(1), np.int8(0)
    values = [(127, -128), (130, -128), (130, 127), (255, -64), (255, 64), (255, -65), (255, 65)]
    for (most, weight), is_padding in itertools.product(values, [False, True]):
        x = channels_last(np.full(x_shape, 127))
        x[-1, :, -1, -1] = 127 if is_padding else most
        zero = most if is_padding else 0
        args[0], args[2] = from_lowest(x, x_type), from_lowest(zero, x_type)
        args[3] = from_lowest(np.full(w_shape, 128 + weight), w_type)
        args[8][:] = -4 * (most - zero) * weight
        actual = go.quantized_conv(*args[:3], go.constant(args[3]), *args[4:], padding=1)
        assert_same(actual, by_definition(*args, padding=1))
