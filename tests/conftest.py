"""The ways in which one call can be run. Tests that take `setup` run in all of them."""

import contextlib
from typing import NamedTuple

import hypothesis
import numpy as np
import pytest

import gpuops as go
from gpuops import _native, _tuning

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


class Setup(NamedTuple):
    device: str
    instruction_set: str | None = None
    lowered: bool = False

    def __str__(self):
        return "-".join(
            filter(None, [self.device, self.instruction_set, self.lowered and "lowered"])
        )

    def place(self, tree):
        """Moves the NumPy arrays in a tree to this device."""
        if self.device == "cpu":
            return tree
        return go.tree_map(
            lambda a: go.asarray(a, device=self.device) if isinstance(a, np.ndarray) else a, tree
        )

    @contextlib.contextmanager
    def active(self):
        before = _native.instruction_set()
        _native.cap_instruction_set(self.instruction_set or before)
        _native.force_lowering(self.lowered)
        try:
            yield self
        finally:
            _native.cap_instruction_set(before)
            _native.force_lowering(False)


SETUPS = [
    *(Setup("cpu", name) for name in _native.instruction_sets()),
    *(Setup(str(device)) for device in go.devices() if device != "cpu"),
    *(Setup(str(device), lowered=True) for device in go.devices()),
]


@pytest.fixture(params=SETUPS, ids=str)
def setup(request):
    with request.param.active() as active:
        yield active


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def restore_settings():
    threads = go.get_num_threads()
    yield
    go.set_num_threads(threads)
    _tuning._foreign.clear()
    if _native.tuning_entries():
        _native.clear_tuning()
