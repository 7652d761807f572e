"""What goes in and what comes out: kinds of array, memory order, sharing and lifetime."""

import array
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import gpuops as go
from cases import CASES
from cases.case import channels_last
from oracle import BFLOAT16, TORCH_TYPES, assert_close, assert_same, cast, is_float, leaves


def unaligned(a):
    view = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    view[...] = a
    return view


def in_records(a):
    records = np.zeros(a.shape, [("value", a.dtype), ("tag", "u1")])
    records["value"] = a
    return records["value"]


def read_only(a):
    view = a.view()
    view.setflags(write=False)
    return view


FORMS = {
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "records": in_records,
    "read-only": read_only,
    "fortran": lambda a: a.copy("F"),
    "reversed": lambda a: np.flip(np.flip(a).copy()) if a.ndim else a,
    "torch": lambda a: torch.tensor(a),
    "memoryview": memoryview,
    "constant": go.constant,
    "narrow-integers": lambda a: a if is_float(a) else a.astype(np.int16),
    "integer-lists": lambda a: a if is_float(a) else a.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_input_gives_the_same_result(form):
    for case in CASES:
        args = cast(case.args(), np.float32)
        changed = go.tree_map(lambda a: FORMS[form](a) if isinstance(a, np.ndarray) else a, args)
        assert_close(case.ours(*changed), go.tree_map(np.asarray, case.ours(*args)), 2e-6)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", ">i4", "u4", "u8"])
def test_labels_of_any_integer_type(rng, dtype):
    logits, labels = rng.standard_normal((6, 2, 4)), ([[1, 3], [2, 2]], [6, 5], [2, 2])
    assert go.ctc_loss(logits, *(np.array(a, dtype) for a in labels)) == go.ctc_loss(
        logits, *labels
    )


def test_results_are_numpy_only_if_all_arrays_were():
    x = np.ones(3, np.float32)
    for other in (x, 2, 2.5, np.float32(2), np.float64(2), [1, 2, 3.5]):
        result = go.add(x, other)
        assert (type(result), result.dtype) == (np.ndarray, np.float32)
    for other in (go.asarray(x), torch.ones(3), array.array("f", [1, 1, 1])):
        assert type(go.add(x, other)) is go.Tensor


def test_type_promotion():
    def dtype(a, b):
        return go.add(*(np.ones(2, x) if isinstance(x, str) else x for x in (a, b))).dtype

    assert [dtype("f2", 1.5), dtype("f2", "i8"), dtype("i1", 1), dtype("i1", "u1")] == [
        "f2",
        "f2",
        "i1",
        "i4",
    ]
    assert [dtype("?", 1), dtype("i4", 0.5), dtype(1, 2), dtype("?", "u1")] == [
        "i8",
        "f8",
        "i8",
        "u1",
    ]
    assert (go.asarray(np.uint8([200])) < 300).tolist() == [True]
    with pytest.raises(ValueError, match="300 does not fit in uint8"):
        go.add(np.uint8([1]), 300)


@pytest.mark.parametrize("wrap", [lambda f: f, go.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("channels", [1, 5])
def test_a_result_keeps_the_memory_order_of_its_input(rng, wrap, channels):
    x, w = rng.standard_normal((2, channels, 8, 9)), rng.standard_normal((5, channels, 3, 3))

    def network(x):
        y = go.batch_norm(go.conv(x, w), None, None, None, None, training=True)[0]
        return (
            y,
            go.max_pool(go.relu(y), 2),
            go.conv_transpose(y, w),
            go.pad(y, 1),
            go.pad(y, 1, "edge"),
        )

    assert all(y.flags.c_contiguous for y in wrap(network)(x))
    assert all(y.transpose(0, 2, 3, 1).flags.c_contiguous for y in wrap(network)(channels_last(x)))


@pytest.mark.parametrize("dtype", [*"?Bbilefd"])
def test_numpy_and_dlpack_share_memory(dtype):
    a = np.ones((4, 6), dtype)[::2, 1:].T
    tensor = go.asarray(a)
    assert (tensor.shape, tensor.dtype, tensor.device) == (a.shape, a.dtype, "cpu")
    for view in (
        tensor.numpy(),
        np.asarray(tensor),
        np.from_dlpack(tensor),
        torch.from_dlpack(tensor).numpy(),
    ):
        assert (view.ctypes.data, view.strides, view.dtype) == (a.ctypes.data, a.strides, a.dtype)
    assert go.asarray(torch.from_numpy(a)).numpy().ctypes.data == a.ctypes.data


def test_bfloat16_crosses_dlpack():
    theirs = torch.tensor([1.5, -2], dtype=TORCH_TYPES[BFLOAT16])
    ours = go.relu(theirs)
    assert ours.dtype == BFLOAT16
    assert torch.equal(torch.from_dlpack(ours), theirs.relu())


def test_dlpack_with_old_producers_and_awkward_tensors():
    class Old:
        def __dlpack__(self):
            return go.asarray([1.0, 2.0]).__dlpack__()

    assert go.asarray(Old()).tolist() == [1, 2]
    assert torch.from_dlpack(go.asarray([1, 2, 3])[::-1]).tolist() == [3, 2, 1]
    assert go.asarray(torch.tensor([1 + 2j]).conj().imag).tolist() == [-2]
    for awkward in (go.asarray([1, 2, 3])[::-1], go.constant([1])):
        with pytest.raises(BufferError):
            torch.from_dlpack(awkward, copy=False)
    with pytest.raises(TypeError, match="relu: x"):
        go.relu(torch.ones(2).to(torch.float8_e5m2))


def test_a_pytorch_modules_weights_work_as_they_are():
    torch.manual_seed(0)
    module, x = torch.nn.GRU(4, 6, 2, bidirectional=True), torch.randn(5, 2, 4)
    expected = [result.detach().numpy() for result in module(x)]
    assert_close(go.gru(x, module.all_weights, bidirectional=True), expected)


def test_ctc_targets_as_lists_of_different_lengths(rng):
    logits = rng.standard_normal((6, 3, 4))
    expected = go.ctc_loss(logits, [1, 3, 2], [6, 5, 4], [2, 0, 1])
    assert go.ctc_loss(logits, [[1, 3], [], np.array([2])], [6, 5, 4], [2, 0, 1]) == expected
    with pytest.raises(ValueError, match="targets"):
        go.ctc_loss(logits, [[1, 3], [], [2]], [6, 5, 4], [2, 1, 0])


def test_a_constant_cannot_change():
    a = np.ones(3)
    frozen = go.constant(a)
    a[0] = 5
    torch.from_dlpack(frozen)[1] = 5
    with pytest.raises(ValueError, match="read-only"):
        frozen[1:].numpy()[0] = 5
    assert frozen.tolist() == [1, 1, 1]
    assert not go.reshape(read_only(a), (3, 1)).flags.writeable


def test_views_of_one_constant_are_packed_apart(rng):
    x, w = rng.standard_normal((1, 4, 30, 30)), rng.standard_normal((2, 4, 4, 3, 3))
    frozen = go.constant(w)
    for index in (0, 1, 0):
        for op in (go.conv, go.conv_transpose):
            assert_same(op(x, frozen[index]), op(x, w[index]))


def test_memory_lives_exactly_as_long_as_its_views():
    a = np.arange(1000.0)
    alive = weakref.ref(a)
    view = np.from_dlpack(go.asarray(a)[10:])
    del a
    gc.collect()
    assert alive() is not None and view[0] == 10
    del view
    assert alive() is None


def test_results_stay_valid():
    step = go.compile(lambda x: go.relu(x) * 2)
    results = [(go.negative(x), step(x)) for x in (np.full(5000, float(n)) for n in range(50))]
    for n, (negated, doubled) in enumerate(results):
        assert (negated == -n).all() and (doubled == 2 * n).all()


def test_operators_agree_with_numpy(rng):
    a, b = rng.uniform(1, 2, (2, 3, 3))

    def compute(a, b):
        return [
            a + b, 2 - a, a * b, 1 / a, a**b, 2**a, a**2, a @ b, -a, abs(-a), a.T, a[1, ::-1],
            a < b, a <= 1.5, a > b, a >= b, a == a, a != b, (a < b) & (a > 1.5),
            ~(a < b) | (a > 1.5),
            a.sum(0), a.mean(), a.max(1, keepdims=True), a.argmax(), np.sum(a), np.exp(a),
            a.reshape(9), a.reshape(1, -1), a.transpose(1, 0), a.astype(np.float32), *a,
        ]  # fmt: skip

    expected = compute(a, b)
    for actual in (compute(go.asarray(a), b), compute(a, go.asarray(b)), go.compile(compute)(a, b)):
        assert_close(actual, expected, 1e-14)
        assert [x.dtype for x in leaves(actual)] == [x.dtype for x in expected]


def test_tensor_as_a_python_object():
    tensor = go.asarray([[1.5, 2.5]], np.float32)
    assert repr(tensor) == "Tensor([[1.5, 2.5]], dtype=float32, device='cpu')"
    assert (float(tensor[0, 1]), f"{tensor[0, 0]:.2f}", len(tensor), tensor.ndim) == (
        2.5,
        "1.50",
        1,
        2,
    )
    assert_same(pickle.loads(pickle.dumps(tensor)), tensor)
    for index in (1, (0, -3), (0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            tensor[index]
    with pytest.raises(TypeError, match=r"gpuops\.take"):
        tensor[[0]]


def test_empty_arrays(setup):
    empty, state = setup.widest((np.ones((0, 2, 3)), np.ones((1, 2, 3))))
    y, h = go.rnn(empty, setup.widest([(np.eye(3), np.eye(3))]), state)
    assert_same([y, h], [empty, state])
    assert go.gru(empty.transpose(1, 0, 2), setup.widest([(np.ones((9, 3)),) * 2]))[1].shape == (
        1,
        0,
        3,
    )
    assert_same(go.sum(empty, 0), np.zeros((2, 3), empty.dtype))
    assert_same(go.matmul(empty[:, 0].T, empty[:, 0]), np.zeros((3, 3), empty.dtype))
    assert_same(go.pad(empty, [(1, 0), (0, 0), (0, 0)], constant_values=1), state)
    assert np.isnan(go.mean(empty).item())
    for op in (go.relu, go.softmax, lambda x: go.max_pool(x, 1), lambda x: go.take(x, [], 0)):
        assert op(empty).shape == (0, 2, 3)
