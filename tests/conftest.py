"""The ways in which one call can be run. Tests that take `setup` run in all of them."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import hypothesis
import numpy as np
import pytest

import gpuops as go
from gpuops import _native, _tuning
from gpuops._compile import Compiled
from oracle import cast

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

    def supports(self, dtype):
        return _native.supports(self.device, dtype)

    def place(self, tree):
        """Moves the NumPy arrays in a tree to this device."""
        if self.device == "cpu":
            return tree
        return go.tree_map(
            lambda a: go.asarray(a, device=self.device) if isinstance(a, np.ndarray) else a, tree
        )

    def widest(self, tree):
        """Places the arrays, with float64 as float32 if the device has none."""
        return self.place(tree if self.supports(np.float64) else cast(tree, np.float32))

    def expecting(self, *dtypes):
        """A context that has to end in UnsupportedError if the device lacks one of these."""
        is_supported = all(self.supports(np.dtype(dtype)) for dtype in dtypes)
        return contextlib.nullcontext() if is_supported else pytest.raises(go.UnsupportedError)

    def compile(self, function):
        """The arrays that `function` makes in NumPy, such as cotangents, move to this device."""
        return Compiled(function, device=None if self.device == "cpu" else self.device)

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


SETUPS = []


def pytest_addoption(parser):
    parser.addoption("--device", help="run only the tests that use a setup, on this device alone")
    parser.addoption("--full-stress", action="store_true", help="run tests/stress at full size")


def pytest_configure(config):
    config.addinivalue_line("markers", "measures_memory: cannot run under a sanitizer")
    device = config.getoption("device")
    devices = [str(go.Device(device))] if device else list(map(str, go.devices()))
    SETUPS.extend(Setup("cpu", name) for name in _native.instruction_sets() if "cpu" in devices)
    SETUPS.extend(Setup(name) for name in devices if name != "cpu")
    SETUPS.extend(Setup(name, lowered=True) for name in devices)


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        metafunc.parametrize("setup", SETUPS, ids=str, indirect=True)


def pytest_collection_modifyitems(config, items):
    tests = Path(__file__).parent

    def uses_device(item):
        is_a_back_ends_own = item.path.parent not in (tests, tests / "stress")
        return "setup" in item.fixturenames or hasattr(item.module, "SETUPS") or is_a_back_ends_own

    if config.getoption("device"):
        items[:] = filter(uses_device, items)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """A GPU that has failed stays so for the life of its process. pytest-xdist starts another."""
    if (device := item.config.getoption("device")) and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            go.synchronize(device)
        except go.DeviceError:
            os._exit(1)


@pytest.fixture
def setup(request):
    with request.param.active() as active:
        yield active


@pytest.fixture(params=_native.instruction_sets())
def instruction_set(request):
    with Setup("cpu", request.param).active():
        yield


@pytest.fixture
def is_full(request):
    return request.config.getoption("full_stress")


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
