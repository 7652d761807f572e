"""What the Metal dialect computes by itself, where only arrays of 2^31 elements would reach it."""

import ctypes
import math
import subprocess
from pathlib import Path

import numpy as np
from metal_double import SOURCES


def test_erf(tmp_path):
    source = (SOURCES / "source/dialect.h").read_text()
    source += 'extern "C" float call(float x) { return erf(x); }'
    includes, library = Path(__file__).parent / "double/include", tmp_path / "erf.so"
    command = ["clang++-16", "-shared", "-fPIC", f"-I{includes}", "-xc++", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    erf = ctypes.CDLL(library).call
    erf.argtypes, erf.restype = [ctypes.c_float], ctypes.c_float
    x = [*np.linspace(-6, 6, 4001, dtype=np.float32), math.inf, -math.inf, math.nan]
    np.testing.assert_allclose(list(map(erf, x)), list(map(math.erf, x)), rtol=0, atol=1e-6)
