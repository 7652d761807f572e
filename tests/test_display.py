"""How things show themselves at a prompt and in a notebook."""

import dataclasses
from xml.etree import ElementTree

import numpy as np
import pytest

import gpuops as go

X, W = np.ones((1, 2, 9), np.float32), np.ones((3, 2, 3), np.float32)
SVG = "{http://www.w3.org/2000/svg}"


def layer(x, w):
    return go.relu(go.conv(x, w))


def drawn(graph):
    picture = ElementTree.fromstring(graph._repr_svg_())
    kinds = [group.get("class") for group in picture.iter(f"{SVG}g")]
    return [text.text for text in picture.iter(f"{SVG}text")], kinds.count("edge")


def test_a_graph_draws_its_ops_types_and_edges():
    texts, edges = drawn(go.trace(layer, X, W))
    assert {"layer", "input 0", "input 1", "conv", "relu", "output 0"} <= set(texts)
    assert texts.count("float32(1, 3, 7)") == 2
    assert edges == 4


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ['a"; b -> c', "<script>1</script>", "&lt; é", "\\N \\G \\"]),
        ("a\0\n\ud800", r"a\x00\n\ud800"),
    ],
    ids=["dot", "markup", "entity", "escapes", "unprintable"],
)
def test_names_stay_text_in_the_picture(name, shown):
    def function(x):
        return -x

    function.__name__ = name
    texts, edges = drawn(go.trace(function, X))
    assert shown in texts
    assert edges == 2


def test_graph():
    assert repr(go.trace(layer, X, W)) == "<Graph of layer: inputs=2, nodes=2, outputs=1>"


def test_a_compiled_function_counts_its_traces():
    step = go.compile(layer)
    assert repr(step) == "<Compiled layer: traces=0, tune=False>"
    for x in (X, X, X[..., :5]):
        step(x, W)
    assert repr(step) == "<Compiled layer: traces=2, tune=False>"
    placed = go.trace(layer, X, W).compile("cpu")
    assert repr(placed) == "<Compiled layer: traces=1, tune=False, device='cpu'>"


@pytest.mark.parametrize("shape", [(0, 3), (50, 60)])
def test_a_tensor_gives_its_shape_when_its_contents_do_not(shape):
    text = repr(go.asarray(np.zeros(shape, np.int8)))
    assert text.endswith(f"], shape={shape}, dtype=int8, device='cpu')")


def test_devices_and_algorithms_read_back():
    for value in (go.Device("cpu"), go.find_algorithms(go.conv, X, W)[0].algorithm):
        assert eval(repr(value), vars(go)) == value


def test_timing():
    algorithm = go.Algorithm("rnn", "standard", "cuda:0")
    for seconds, shown in [(0, "0.0 us"), (2.34e-5, "23.4 us"), (0.5, "500.0 ms"), (3, "3.0 s")]:
        expected = f"<Timing of standard on cuda:0: {shown}, workspace 4,096 bytes>"
        assert repr(go.Timing(algorithm, seconds, 4096)) == expected
    unsteady = dataclasses.replace(algorithm, deterministic=False)
    assert repr(go.Timing(unsteady, 1, 0)).endswith(", not deterministic>")
