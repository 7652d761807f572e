"""ONNX's own test cases, for the ops that it shares with gpuops."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import gpuops as go


def window(attributes, rank):
    pads = attributes.get("pads", [0] * 2 * rank)
    same = attributes.get("auto_pad") == b"SAME_UPPER"
    return {
        "stride": attributes.get("strides", 1),
        "padding": "same" if same else list(zip(pads[:rank], pads[rank:], strict=True)),
    }


def convolution(attributes, x):
    extra = {"dilation": attributes.get("dilations", 1), "groups": attributes.get("group", 1)}
    return window(attributes, x.ndim - 2) | extra


def recurrent(op, gate_order):
    def run(attributes, x, w, r, b=None):
        def reorder(array):
            gates = np.split(array, len(gate_order))
            joined = np.concatenate([gates[gate] for gate in gate_order])
            return go.asarray(joined, device=go.asarray(x).device)

        w, r, b = (None if array is None else np.asarray(array) for array in (w, r, b))
        weights = [
            [reorder(part) for part in (w[d], r[d], *([] if b is None else np.split(b[d], 2)))]
            for d in range(len(w))
        ]
        y, state = op(
            x, weights, bidirectional=len(w) == 2, batch_first=bool(attributes.get("layout"))
        )
        y = y.reshape(*y.shape[:2], len(w), -1)
        h, *c = state if op is go.lstm else [state]
        if attributes.get("layout"):
            return y, *(part.transpose(1, 0, 2) for part in (h, *c))
        return y.transpose(0, 2, 1, 3), h, *c

    return run


def plain(op):
    return lambda _, *inputs: op(*inputs)


RUNNERS = {
    "Conv": lambda a, x, *rest: go.conv(x, *rest, **convolution(a, x)),
    "ConvTranspose": lambda a, x, *rest: go.conv_transpose(
        x, *rest, output_padding=a.get("output_padding", 0), **convolution(a, x)
    ),
    "QLinearConv": lambda a, x, *rest: go.quantized_conv(x, *rest, **convolution(a, x)),
    "MaxPool": lambda a, x: go.max_pool(x, a["kernel_shape"], **window(a, x.ndim - 2)),
    "LSTM": recurrent(go.lstm, [0, 2, 3, 1]),
    "RNN": recurrent(go.rnn, [0]),
    "Softmax": lambda a, x: go.softmax(x, a.get("axis", -1)),
    "LogSoftmax": lambda a, x: go.log_softmax(x, a.get("axis", -1)),
    "LeakyRelu": lambda a, x: go.leaky_relu(x, a.get("alpha", 0.01)),
    "Gelu": lambda a, x: go.gelu(x, a.get("approximate", b"none").decode()),
    "Concat": lambda a, *parts: go.concatenate(parts, a["axis"]),
    "Gather": lambda a, x, indices: go.take(x, indices, a.get("axis", 0)),
    "MatMul": plain(go.matmul),
    "Relu": plain(go.relu),
    "Sigmoid": plain(go.sigmoid),
    "Tanh": plain(go.tanh),
    "Where": plain(go.where),
}


def attributes_of(node):
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def has_counterpart(model):
    """Leaves out the options that gpuops, like PyTorch's functions of the same name, lacks."""
    node, *others = model.graph.node
    attributes = attributes_of(node)
    return (
        node.op_type in RUNNERS
        and not others
        and attributes.get("auto_pad") != b"SAME_LOWER"
        and attributes.get("direction") != b"reverse"
        and not {"output_shape", "ceil_mode"} & attributes.keys()
        and not (node.op_type == "MaxPool" and ("dilations" in attributes or len(node.output) > 1))
        and not (node.op_type == "LSTM" and len(node.input) > 4)
    )


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in collect_testcases(None):
            if case.model and has_counterpart(case.model):
                yield pytest.param(case.model, *case.data_sets[0], id=case.name)


def converted_cases():
    for folder in sorted(
        Path(onnx.__file__).parent.glob("backend/test/data/pytorch-converted/test_Conv*")
    ):
        arrays = [
            [numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{name}_0.pb"))]
            for name in ("input", "output")
        ]
        yield pytest.param(onnx.load(folder / "model.onnx"), *arrays, id=folder.name)


NODE_CASES, CONVERTED_CASES = list(node_cases()), list(converted_cases())


def test_the_cases_were_found():
    assert {case.values[0].graph.node[0].op_type for case in NODE_CASES} == set(RUNNERS)
    assert len(CONVERTED_CASES) >= 25


@pytest.mark.parametrize(("model", "inputs", "expected"), NODE_CASES + CONVERTED_CASES)
def test_onnx_case(setup, model, inputs, expected):
    node = model.graph.node[0]
    stored = [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    results = RUNNERS[node.op_type](attributes_of(node), *setup.place([*inputs, *stored]))
    results = results if isinstance(results, tuple) else [results]
    wanted = [result for result, name in zip(results, node.output, strict=False) if name]
    for actual, truth in zip(wanted, expected, strict=True):
        np.testing.assert_allclose(np.asarray(actual), truth, rtol=1e-4, atol=2e-6, strict=True)
