"""A small recogniser's training step, without PyTorch, so that a new process starts quickly."""

import numpy as np

import gpuops as go


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 4


def make_step():
    """A function that gives the loss and its gradients, and parameters for it."""
    frozen = go.constant(normal(16, 16, 3))

    def loss(parameters, x, *labels):
        features = go.conv(go.tanh(go.conv(x, parameters["w"], padding=1)), frozen, padding=1)
        y, _ = go.lstm(features.transpose(2, 0, 1), parameters["lstm"], bidirectional=True)
        return go.ctc_loss(y, *labels)

    parameters = dict(w=normal(16, 8, 3), lstm=[(normal(48, 16), normal(48, 12))] * 2)
    return go.value_and_grad(loss), parameters


def make_batch(frames, batch):
    labels = np.resize(np.arange(1, 24), (batch, frames // 3))
    return normal(batch, 8, frames), labels, np.full(batch, frames), np.full(batch, frames // 3)
