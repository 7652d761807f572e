"""Each bad call raises a clear error that names the op and the argument."""

import numpy as np
import pytest

import gpuops as go


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


IMAGE, FILTER, DY = ones(2, 4, 6, 6), ones(6, 4, 3, 3), ones(2, 6, 4, 4)
CHANNEL = ones(4)
GOOD = {
    "conv": dict(x=IMAGE, w=FILTER),
    "conv_grad_input": dict(dy=DY, w=FILTER, input_shape=IMAGE.shape),
    "conv_grad_weight": dict(x=IMAGE, dy=DY, weight_shape=FILTER.shape),
    "conv_transpose": dict(x=DY, w=FILTER),
    "max_pool": dict(x=IMAGE, kernel=2),
    "avg_pool": dict(x=IMAGE, kernel=2),
    "quantized_conv": dict(
        x=IMAGE.astype(np.uint8),
        x_scale=1.0,
        x_zero_point=0,
        w=FILTER.astype(np.int8),
        w_scale=1.0,
        w_zero_point=0,
        y_scale=1.0,
        y_zero_point=0,
    ),
    "quantize": dict(x=IMAGE, scale=1.0, zero_point=0),
    "dequantize": dict(q=IMAGE.astype(np.int8), scale=1.0, zero_point=0),
    "quantization_params": dict(x=IMAGE, dtype=np.int8),
    "lstm": dict(x=ones(5, 2, 3), weights=[(ones(16, 3), ones(16, 4))]),
    "gru": dict(x=ones(5, 2, 3), weights=[(ones(12, 3), ones(12, 4)), (ones(12, 4), ones(12, 4))]),
    "rnn": dict(x=ones(5, 2, 3), weights=[(ones(4, 3), ones(4, 4))]),
    "ctc_loss": dict(
        logits=ones(5, 2, 3), targets=[[1, 2], [2, 0]], input_lengths=[5, 4], target_lengths=[2, 1]
    ),
    "add": dict(a=IMAGE, b=IMAGE),
    "relu_grad": dict(x=IMAGE, dy=IMAGE),
    "binary_primary_grad": dict(op="add", a=IMAGE, b=1.0, dy=IMAGE),
    "gelu": dict(x=IMAGE),
    "clip": dict(x=IMAGE, min=0),
    "where": dict(condition=IMAGE > 0, a=IMAGE, b=0),
    "astype": dict(x=IMAGE, dtype=np.int8),
    "matmul": dict(a=ones(2, 3, 4), b=ones(4, 5)),
    "linear": dict(x=ones(3, 4), w=ones(5, 4)),
    "softmax": dict(x=IMAGE),
    "cross_entropy": dict(logits=ones(2, 3), labels=[0, 2]),
    "dropout": dict(x=IMAGE, p=0.5, seed=0),
    "batch_norm": dict(
        x=IMAGE,
        scale=CHANNEL,
        bias=CHANNEL,
        running_mean=CHANNEL,
        running_var=CHANNEL,
        training=True,
    ),
    "layer_norm": dict(x=IMAGE, scale=ones(6), bias=ones(6)),
    "sum": dict(x=IMAGE),
    "max": dict(x=IMAGE),
    "argmax": dict(x=IMAGE),
    "reshape": dict(x=IMAGE, shape=-1),
    "transpose": dict(x=IMAGE),
    "broadcast_to": dict(x=CHANNEL, shape=(2, 4)),
    "concatenate": dict(arrays=[IMAGE, IMAGE]),
    "pad": dict(x=IMAGE, pad_width=1),
    "take": dict(x=CHANNEL, indices=[0]),
}

BAD_VALUES = {
    "conv": dict(
        x=[
            ones(4, 6),
            ones(2, 5, 6, 6),
            ones(2, 4, 2, 6),
            ones(2, 4, 0, 6),
            ones(*[1] * 9),
            [[1], [1, 2]],
        ],
        w=[ones(6, 4, 3), ones(0, 4, 3, 3)],
        bias=[ones(5), ones(6, 1)],
        stride=[0, -1, (1, 1, 1), (), 2**40, 2**70],
        dilation=[0],
        padding=[-1, "full", (1, 2, 3), [(1, 2, 3), 1]],
        groups=[0, -2, 4, 2, 2**62],
        algorithm=["fastest", "depthwise", go.Algorithm("rnn", "implicit_gemm", "cpu")],
    ),
    "conv_grad_input": dict(dy=[IMAGE], input_shape=[(2, 4, 6), (-2, 4, 6, 6), (2, 3, 6, 6)]),
    "conv_grad_weight": dict(dy=[ones(3, 6, 4, 4)], weight_shape=[(6, 4), (6, 4, -3, 3)]),
    "conv_transpose": dict(x=[IMAGE], output_padding=[1, -1], padding=[9], bias=[ones(6)]),
    "max_pool": dict(kernel=[0, 7, (2, 2, 2)], padding=[2], x=[ones(4, 4)]),
    "avg_pool": dict(stride=[0]),
    "quantized_conv": dict(
        x_scale=[0.0, -1.0, np.nan, ones(4)],
        w_scale=[ones(5), np.float32([1, 1, 1, 1, 1, 0])],
        y_scale=[np.inf, 1e-60],
        x_zero_point=[-1, 256],
        w_zero_point=[128, np.zeros(2, np.int8)],
        bias=[np.zeros(5, np.int32), np.full(6, 2**31)],
    ),
    "quantize": dict(scale=[0.0, ones(4)], zero_point=[-1], axis=[4]),
    "dequantize": dict(zero_point=[200]),
    "quantization_params": dict(x=[ones(0)], axis=[-5]),
    "lstm": dict(
        x=[ones(5, 3)],
        weights=[[], [(ones(16, 3),)], [(ones(16, 2), ones(16, 4))], [(ones(15, 3), ones(15, 4))]],
        state=[(ones(1, 2, 4),), (ones(1, 2, 4), ones(1, 3, 4))],
        lengths=[[5], [5, 6], [-1, 2]],
        bidirectional=[True],
    ),
    "gru": dict(dropout=[-0.1, 1.5, np.nan, 0.5], state=[ones(1, 2, 4)]),
    "rnn": dict(nonlinearity=["gelu"], weights=[[(ones(4, 3), ones(4, 4), ones(4, 4))]]),
    "ctc_loss": dict(
        logits=[ones(5, 3), ones(5, 2, 0)],
        targets=[
            [[1, 3], [2, 0]],
            [[1, 0], [2, 0]],
            [[-1, 1], [1, 1]],
            [1, 2],
            [1, 2, 1, 1],
            [[1, 2]],
        ],
        input_lengths=[[6, 4], [-1, 4], [5]],
        target_lengths=[[3, 1], [2, -1], [2**62, 2**62]],
        blank=[3, -1],
        reduction=["average"],
    ),
    "add": dict(b=[ones(5), 2**64, np.uint64([2**63])]),
    "relu_grad": dict(dy=[DY]),
    "binary_primary_grad": dict(op=["hash"], b=[ones(5)], dy=[DY]),
    "gelu": dict(approximate=["fast"]),
    "clip": dict(min=[None, ones(5)]),
    "where": dict(b=[ones(5)]),
    "matmul": dict(a=[1.0], b=[ones(5, 4), ones(3, 4, 5)]),
    "linear": dict(w=[ones(4), ones(5, 3)], bias=[ones(4)]),
    "softmax": dict(axis=[4]),
    "cross_entropy": dict(labels=[[0, 3], [-1, 0], [0]], logits=[ones(2, 0)]),
    "dropout": dict(p=[-0.5, 2], seed=[[1, 2]]),
    "batch_norm": dict(
        x=[CHANNEL, ones(1, 4)], scale=[ones(3)], running_var=[None, ones(5)], eps=[-1]
    ),
    "layer_norm": dict(scale=[ones(5)], bias=[ones(6, 6)]),
    "sum": dict(axis=[4, (1, -3)]),
    "max": dict(x=[ones(0, 3)]),
    "argmax": dict(x=[ones(0)], axis=[9]),
    "reshape": dict(shape=[7, (-1, -1), (-1, 0), (-2, 144), [1] * 9]),
    "transpose": dict(axes=[(0, 1), (0, 1, 1, 2), (0, 1, 2, 4)]),
    "broadcast_to": dict(shape=[(4, 2), (), (-1, 4)]),
    "concatenate": dict(arrays=[[], [IMAGE, DY], [IMAGE, CHANNEL]], axis=[4]),
    "pad": dict(pad_width=[-1, [(1, 1)] * 3], mode=["median"]),
    "take": dict(indices=[[4], [-5]], axis=[1]),
}

BAD_TYPES = {
    "conv": dict(
        x=[None, "image", IMAGE.astype(int), IMAGE.astype(complex), object(), {}],
        w=[FILTER.astype(np.float64)],
        stride=[1.5, "2", None],
        padding=[0.5, None],
        groups=[1.0],
        algorithm=[3],
    ),
    "quantized_conv": dict(
        x=[IMAGE], w=[FILTER.astype(np.int32)], x_zero_point=[0.5], bias=[ones(6)]
    ),
    "quantize": dict(dtype=[np.int32], x=[IMAGE.astype(np.uint8)]),
    "dequantize": dict(q=[IMAGE]),
    "quantization_params": dict(dtype=[np.float32, "nonsense"]),
    "lstm": dict(
        weights=[None, [ones(16, 3)]],
        lengths=[[1.5, 2]],
        state=[ones(1, 2, 4)],
        batch_first=["yes"],
    ),
    "ctc_loss": dict(targets=[ones(2, 2)], input_lengths=[[5.0, 4.0], None], reduction=[None]),
    "add": dict(b=[IMAGE.astype(np.float16)]),
    "astype": dict(dtype=[np.complex64, None]),
    "cross_entropy": dict(labels=[ones(2)]),
    "dropout": dict(seed=[None, 0.5], p=["half"]),
    "sum": dict(axis=[1.0]),
    "concatenate": dict(arrays=[[IMAGE, IMAGE.astype(float)], 3]),
    "take": dict(indices=[[0.0], [True]]),
}


def bad_calls(table, error):
    for op, arguments in table.items():
        for name, values in arguments.items():
            for index, value in enumerate(values):
                yield pytest.param(
                    op, name, value, error, id=f"{op}-{name}-{error.__name__}-{index}"
                )


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("op", "name", "value", "error"),
    [*bad_calls(BAD_VALUES, ValueError), *bad_calls(BAD_TYPES, TypeError)],
)
def test_bad_call(op, name, value, error, compiled):
    def call(**changes):
        return getattr(go, op)(**(GOOD[op] | changes))

    def bad_call():
        return call(**{name: value})

    with pytest.raises(error, match=rf"^{op}: .*\b{name}\b"):
        (go.compile(bad_call) if compiled else bad_call)()
    call()


@pytest.mark.parametrize(
    ("op", "name", "good", "bad"),
    [
        ("ctc_loss", "targets", [[1, 2], [2, 0]], [[1, 3], [2, 0]]),
        ("ctc_loss", "targets", [1, 2, 2], [1, 0, 2]),
        ("ctc_loss", "input_lengths", [5, 4], [5, 6]),
        ("ctc_loss", "target_lengths", [2, 1], [3, 1]),
        ("lstm", "lengths", [5, 0], [6, 0]),
        ("cross_entropy", "labels", [0, 2], [0, 3]),
        ("take", "indices", [3], [4]),
        ("quantized_conv", "y_scale", [1.0], [0.0]),
    ],
)
@pytest.mark.parametrize("convert", [np.array, list])
def test_values_are_checked_at_every_call_of_a_compiled_function(
    setup, op, name, good, bad, convert
):
    step = go.compile(lambda value: getattr(go, op)(**(setup.place(GOOD[op]) | {name: value})))
    step(convert(good))
    with pytest.raises(ValueError, match=rf"^{op}: .*\b{name}\b"):
        step(convert(bad))
    step(convert(good))


def test_mixed_floats_name_both_types():
    with pytest.raises(TypeError, match="x is float32 but w is float64"):
        go.conv(IMAGE, FILTER.astype(np.float64))


@pytest.mark.parametrize(
    "call",
    [
        lambda: go.relu(np.broadcast_to(np.float32(1), (2**23, 2**24))),
        lambda: go.relu(np.broadcast_to(np.float32(1), (2**30, 2**30))),
        lambda: go.conv(IMAGE, FILTER, padding=2**31 - 1),
        lambda: go.conv(IMAGE, FILTER, padding=2**21),
        lambda: go.conv_transpose(DY, FILTER, stride=2**20),
        lambda: go.pad(IMAGE, 2**62),
    ],
)
def test_an_oversized_call_is_a_memory_error(call):
    with pytest.raises(MemoryError):
        call()
    assert go.relu(CHANNEL).tolist() == [1] * 4


def test_devices():
    assert go.devices()[-1] == go.Device("cpu") == "cpu"
    with pytest.raises(go.DeviceError, match=r"cuda:99.*not available: \w"):
        go.asarray(IMAGE, device="cuda:99")
    with pytest.raises(ValueError, match="device must be"):
        go.asarray(IMAGE).to("abacus")


@pytest.mark.parametrize("count", [0, -1, 10**6])
def test_bad_thread_count(count):
    with pytest.raises(ValueError, match="set_num_threads: n must be"):
        go.set_num_threads(count)
