"""gpuops.torch's modules against PyTorch's own."""

import copy
import functools
import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_utils import set_rng_seed

import gpuops as go
import gpuops.torch
from gpuops import _native
from gpuops.torch import accelerate
from oracle import leaves

NAMES = [name for name in gpuops.torch.__all__ if hasattr(nn, name)]


def floats_in(tree):
    return [t for t in leaves(tree) if isinstance(t, torch.Tensor) and t.is_floating_point()]


def results_and_gradients(module, *args, **kwargs):
    results = floats_in(module(*args, **kwargs))
    sources = [t for t in floats_in([args, kwargs, list(module.parameters())]) if t.requires_grad]
    total = sum((y * torch.arange(y.numel()).reshape(y.shape).cos()).sum() for y in results)
    return results, torch.autograd.grad(total, sources, materialize_grads=True)


def runs_on_gpuops(function):
    """The result, and whether any array came back from gpuops on the way."""
    crossings = []
    original = _native.export_dlpack
    _native.export_dlpack = lambda *args: crossings.append(1) or original(*args)
    try:
        return function(), bool(crossings)
    finally:
        _native.export_dlpack = original


def is_left_to_pytorch(module, x, *rest):
    if isinstance(module, nn.BatchNorm2d):
        return module.bias is None or not module.track_running_stats
    return isinstance(module, nn.MaxPool2d) and (x.ndim == 3 or module.return_indices)


def assert_alike(stock, *args, **kwargs):
    ours = accelerate(copy.deepcopy(stock))
    actual, was_ours = runs_on_gpuops(lambda: results_and_gradients(ours, *args, **kwargs))
    expected = results_and_gradients(stock, *args, **kwargs)
    limit = 1e-9 if expected[0][0].dtype == torch.float64 else 2e-4
    torch.testing.assert_close(actual, expected, rtol=limit, atol=limit)
    for first, second in zip(actual[0], expected[0], strict=True):
        assert first.is_contiguous() >= second.is_contiguous()
    assert was_ours or expected[0][0].numel() == 0 or is_left_to_pytorch(stock, *args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_own_samples(name, dtype):
    set_rng_seed(0)
    (info,) = [info for info in module_db if info.module_cls is getattr(nn, name)]
    samples = info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=True)
    assert samples
    for sample in samples:
        made, given = sample.constructor_input, sample.forward_input
        stock = info.module_cls(*made.args, **made.kwargs).to(dtype)
        assert type(getattr(gpuops.torch, name)(*made.args, **made.kwargs)).__name__ == name
        assert_alike(stock, *given.args, **given.kwargs)


@pytest.mark.parametrize(
    "options",
    [
        dict(kernel_size=(4, 3), padding="same", dilation=(1, 2)),
        dict(kernel_size=3, padding=2, padding_mode="reflect", stride=2, groups=2),
        dict(kernel_size=3, padding=1, padding_mode="circular", bias=False),
        dict(kernel_size=1, padding="valid"),
    ],
    ids=str,
)
@pytest.mark.parametrize("channels", [2, 8])
def test_convolution_options_and_memory_formats(options, channels):
    formats = [torch.contiguous_format, torch.channels_last]
    for of_x, of_w in zip(formats * 2, [*formats, *formats[::-1]], strict=True):
        stock = nn.Conv2d(channels, 6, **options).to(memory_format=of_w)
        x = torch.randn(3, channels, 9, 8).to(memory_format=of_x).requires_grad_()
        assert_alike(stock, x)
        assert accelerate(copy.deepcopy(stock))(x).stride() == stock(x).stride()


def test_transposed_convolution_takes_an_output_size():
    stock = nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, groups=2)
    assert_alike(stock, torch.randn(2, 4, 5, 5, requires_grad=True), output_size=(10, 9))


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(nn.LSTM, proj_size=3),
        nn.GRU,
        functools.partial(nn.RNN, nonlinearity="relu", bias=False),
    ],
)
def test_packed_sequences_in_any_order_with_a_state(make):
    stock = make(4, 6, num_layers=2, bidirectional=True)
    x = torch.randn(7, 3, 4, requires_grad=True)
    packed = pack_padded_sequence(x, [2, 7, 5], enforce_sorted=False)
    packed = packed._replace(data=packed.data.detach().requires_grad_())
    state = go.tree_map(lambda t: torch.randn_like(t).requires_grad_(), stock(packed)[1])
    assert_alike(stock, packed, state)
    assert isinstance(accelerate(stock)(packed)[0], PackedSequence)


def test_recurrent_dropout_follows_the_seed_and_the_mode():
    ours, x = gpuops.torch.GRU(4, 32, 2, dropout=0.5), torch.randn(5, 3, 4)

    def seeded(seed):
        torch.manual_seed(seed)
        return ours(x)[0]

    assert torch.equal(seeded(1), seeded(1)) and not torch.equal(seeded(1), seeded(2))
    ours.eval()
    assert torch.equal(seeded(1), seeded(2))


def as_function(module, *rest):
    names = [name for name, _ in module.double().named_parameters()]

    def function(x, *weights):
        given = dict(zip(names, weights, strict=True))
        return tuple(leaves(torch.func.functional_call(module, given, (x, *rest))))

    return function, list(module.parameters())


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (gpuops.torch.Conv1d(2, 4, 3, stride=2, groups=2), (2, 2, 7)),
        (gpuops.torch.Conv2d(2, 2, 2, padding="same"), (1, 2, 3, 3)),
        (gpuops.torch.ConvTranspose2d(2, 2, 2, stride=2, output_padding=1), (1, 2, 2, 2)),
    ],
)
def test_first_and_second_derivatives_of_convolutions(module, shape):
    function, weights = as_function(module)
    inputs = torch.randn(shape, dtype=torch.float64, requires_grad=True), *weights
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize(
    ("module", "rest"),
    [
        (gpuops.torch.LSTM(3, 2, bidirectional=True), ()),
        (gpuops.torch.GRU(3, 2, batch_first=True), ()),
        (gpuops.torch.CTCLoss(reduction="none"), (torch.tensor([[1, 2]] * 2), (4, 3), (2, 1))),
    ],
)
def test_sequence_ops_have_a_first_derivative_and_refuse_a_second(module, rest):
    function, weights = as_function(module, *rest)
    x = torch.randn(4, 2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(function, (x, *weights))
    (gradient,) = torch.autograd.grad(function(x, *weights)[0].sum(), x, create_graph=True)
    with pytest.raises(go.UnsupportedError, match="second derivative"):
        (gradient.square().sum() + x.sum()).backward()


@pytest.mark.parametrize("module", [gpuops.torch.Conv1d(3, 3, 2), gpuops.torch.LSTM(3, 3)])
def test_a_change_to_a_saved_tensor_is_caught(module):
    x = torch.randn(3, 3, 3, requires_grad=True) * 1
    y = leaves(module(x))[0].relu_()  # A result may be changed.
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_bad_calls_get_pytorchs_errors_except_for_labels_that_it_would_misread():
    with pytest.raises(RuntimeError, match="to have 3 channels"):
        gpuops.torch.Conv2d(3, 4, 3)(torch.randn(1, 5, 8, 8))
    with pytest.raises(RuntimeError, match="input_size"):
        gpuops.torch.GRU(3, 4)(torch.randn(1, 5, 8))
    with pytest.raises(ValueError, match="each label"):
        gpuops.torch.ctc_loss(torch.zeros(4, 1, 3), torch.tensor([[7]]), [4], [1])


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_and_pooling_train_as_pytorchs_do(order, momentum):
    torch.manual_seed(0)
    stock = nn.Sequential(
        nn.BatchNorm2d(5, momentum=momentum), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    )
    nn.init.normal_(stock.double()[0].weight)
    ours = accelerate(copy.deepcopy(stock))
    for training in (True, True, False):
        x = (torch.randn(3, 5, 9, 8).double() + 2).to(memory_format=order).requires_grad_()
        actual, expected = (results_and_gradients(m.train(training), x) for m in (ours, stock))
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(ours.state_dict(), stock.state_dict())
        assert actual[0][0].stride() == expected[0][0].stride()
    assert all(runs_on_gpuops(functools.partial(ours[n].train(), x))[1] for n in (0, 2))
    assert torch.autograd.gradgradcheck(ours, x, fast_mode=True)


@pytest.mark.parametrize(
    ("stock", "shape"),
    [
        (nn.BatchNorm2d(3), (1, 3, 1, 1)),
        (nn.BatchNorm2d(3), (2, 4, 2, 2)),
        (nn.MaxPool2d(2, padding=2), (1, 1, 4, 4)),
        (nn.MaxPool2d(5), (1, 1, 4, 4)),
    ],
    ids=str,
)
def test_batch_norm_and_pooling_refuse_what_pytorch_refuses(stock, shape):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        stock(torch.ones(shape))
    with pytest.raises(expected.type) as actual:
        accelerate(copy.deepcopy(stock))(torch.ones(shape))
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize(
    "stock", [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.MaxPool2d(np.int64(2))], ids=str
)
def test_any_order_of_axes_gives_pytorchs_memory_format(stock):
    ours = accelerate(torch.fx.symbolic_trace(nn.Sequential(copy.deepcopy(stock))))
    for order in itertools.permutations(range(4)):
        x = torch.randn(4, 4, 4, 4).permute(order)
        actual, was_ours = runs_on_gpuops(functools.partial(ours, x))
        assert was_ours
        torch.testing.assert_close(actual, stock(x), check_stride=True, rtol=1e-4, atol=1e-4)
