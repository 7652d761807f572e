"""Truth from PyTorch, and comparison with it."""

import ml_dtypes
import numpy as np
import torch

import gpuops as go

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TORCH_TYPES = {
    np.dtype(np.float64): torch.float64,
    np.dtype(np.float32): torch.float32,
    np.dtype(np.float16): torch.float16,
    BFLOAT16: torch.bfloat16,
}
# By relative norm, against float64.
TOLERANCES = {np.dtype(np.float64): 1e-11, np.dtype(np.float32): 2e-5}


def leaves(tree):
    found = []
    go.tree_map(found.append, tree)
    return found


def is_float(leaf):
    return isinstance(leaf, np.ndarray) and leaf.dtype in TORCH_TYPES


def cast(tree, dtype):
    return go.tree_map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, tree)


def to_torch(tree, dtype=torch.float64):
    def convert(leaf):
        if is_float(leaf):
            return torch.tensor(leaf.astype(np.float64), dtype=dtype, requires_grad=True)
        return torch.tensor(leaf.copy()) if isinstance(leaf, np.ndarray) else leaf

    return go.tree_map(convert, tree)


def to_numpy(tensor):
    return (tensor.double() if tensor.is_floating_point() else tensor).detach().numpy()


def cotangents_for(results, dtype):
    """The same seeded values for a result of ours and of PyTorch's. Each is exact in any float."""
    rng = np.random.default_rng(1)
    return [
        (rng.integers(1, 64, tuple(r.shape)) / 32 * rng.choice([-1, 1], tuple(r.shape))).astype(
            dtype
        )
        for r in results
    ]


def torch_vjp(function, args, dtype=torch.float64):
    """The results, and then the gradient of each float argument, as NumPy arrays."""
    tensors = to_torch(args, dtype)
    results = leaves(function(*tensors))
    inputs = [t for t in leaves(tensors) if isinstance(t, torch.Tensor) and t.requires_grad]
    pairs = zip(results, cotangents_for(results, np.float64), strict=True)
    total = sum((r.double() * torch.tensor(c)).sum() for r, c in pairs if r.requires_grad)
    gradients = [torch.zeros_like(t) for t in inputs]
    if isinstance(total, torch.Tensor):
        gradients = torch.autograd.grad(total, inputs, materialize_grads=True)
    return [to_numpy(t) for t in (*results, *gradients)]


def our_vjp(function, *args):
    out, pullback = go.vjp(lambda *a: leaves(function(*a)), *args)
    cotangents = [
        np.asarray(c, r.dtype) for r, c in zip(out, cotangents_for(out, float), strict=True)
    ]
    return [*out, *(gradient for gradient in leaves(pullback(cotangents)) if gradient is not None)]


def relative_error(actual, expected):
    actual, expected = np.asarray(actual).astype(np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    difference = np.linalg.norm(actual[finite] - expected[finite])
    return difference / (np.linalg.norm(expected[finite]) or 1)


def assert_close(actual, expected, tolerance=2e-5):
    pairs = zip(leaves(actual), leaves(expected), strict=True)
    errors = [relative_error(ours, truth) for ours, truth in pairs]
    assert all(error <= tolerance for error in errors), errors


def assert_same(actual, expected):
    for ours, truth in zip(leaves(actual), leaves(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(truth), strict=True)
