"""What an installed wheel holds. This needs a real installation, and nothing from conftest.py."""

import sys
import zlib
from importlib import metadata

import pytest

from gpuops import _native

DISTRIBUTION = metadata.distribution("gpuops-native")
FILES = {path.as_posix(): path for path in DISTRIBUTION.files if path.suffix != ".pyc"}
BACK_ENDS = {
    "linux": {"CPU", "cuDNN"},
    "win32": {"CPU", "cuDNN", "DirectML"},
    "darwin": {"CPU", "Metal Performance Shaders"},
}[sys.platform]
NOTICES = {
    "pybind11": ["Wenzel Jakob", "Redistributions in binary form"],
    "DLPack": ["The common header of DLPack", "Apache License"],
    "xsimd": ["QuantStack", "NumScale", "Sun Microsystems", "Redistributions in binary form"],
}
if "cuDNN" in BACK_ENDS:
    NOTICES["CUDA"] = ["U.S. Government End Users.", "nvidia_cuda_runtime"]
    NOTICES["cuDNN"] = ["U.S. Government End Users.", "nvidia_cudnn_jit"]


def test_it_is_typed_and_holds_no_sources():
    assert {"gpuops/py.typed", "gpuops/_native.pyi"} <= FILES.keys()
    assert not [name for name in FILES if name.endswith((".h", ".hpp", ".cpp", ".mm"))]


def test_it_is_under_10_mb():
    assert sum(len(zlib.compress(path.read_binary())) for path in FILES.values()) < 10_000_000


def test_only_numpy_is_required():
    required = [each for each in DISTRIBUTION.requires if "extra ==" not in each]
    assert len(required) == 1 and required[0].startswith("numpy")


def test_this_platforms_back_ends_are_compiled_in():
    built = {name for name, _, reason in _native.backends() if "a build of gpuops" not in reason}
    assert built == BACK_ENDS


@pytest.mark.parametrize("library", NOTICES)
def test_notices(library):
    text = DISTRIBUTION.read_text(f"licenses/third-party/{library}.txt")
    assert [words for words in NOTICES[library] if words not in text] == []
