"""The case table on the double catches arguments that are swapped and still type-check."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from metal_double import BUILD, ROOT, SOURCES, python

import gpuops as go

# name: (file, right, wrong, a case that must then fail)
MUTATIONS = {
    "strides": ("window", "window.stride[x]", "window.stride[y]", "conv-uneven"),
    "padding": ("window", "window.before[y]", "window.after[y]", "conv-3x3-overpadded"),
    "depth": ("window", "op.window.dilation[0]", "op.window.dilation[2]", "conv-3d-grouped"),
    "gradient": ("window", "input(0, op.y_shape())", "input(1, op.w_shape)", "conv-3x3"),
    "pooling": ("window", "window.kernel[1]", "window.kernel[0]", "max_pool-uneven"),
    "operands": (
        "elementwise",
        "[graph subtractionWithPrimaryTensor:a secondaryTensor:b name:nil]",
        "[graph subtractionWithPrimaryTensor:b secondaryTensor:a name:nil]",
        "softmax-0",
    ),
    "feeds": ("executable", "in_order_of(executable_.feedTensors, inputs_)", "inputs_", "conv-3x3"),
}


def build_command(pattern):
    commands = subprocess.check_output(
        ["ninja", "-C", BUILD, "-t", "commands", "_native"], text=True
    )
    return next(line for line in commands.splitlines() if re.search(pattern, line))


def compile_mutant(name, folder):
    """Returns the real object file, and one in which MUTATION switches each mistake on."""
    source = (SOURCES / f"{name}.mm").read_text()
    for mutation, (file, right, wrong, _) in MUTATIONS.items():
        if file == name:
            assert source.count(right) == 1
            is_on = f'std::string_view(getenv("MUTATION")) == "{mutation}"'
            source = source.replace(right, f"({is_on} ? {wrong} : {right})")
    command = shlex.split(build_command(rf"-c \S*backends/mps/{name}\.mm"))
    flags, real = command[: command.index("-MD")], command[command.index("-o") + 1]
    mutant = folder / f"{name}.o"
    subprocess.run([*flags, "-O0", "-c", "-o", mutant, "-"], input=source, text=True, check=True)
    return real, str(mutant)


@pytest.fixture
def mutant(tmp_path):
    """A folder with a copy of the package, linked with the mutated files."""
    module = Path(go._native.__file__)
    shutil.copytree(module.parent, tmp_path / "gpuops")
    link = build_command(rf"-o {re.escape(module.name)}").split("&&")[1]
    link = link.replace(f"-o {module.name}", f"-o {tmp_path / 'gpuops' / module.name}")
    for name in {file for file, *_ in MUTATIONS.values()}:
        link = link.replace(*compile_mutant(name, tmp_path))
    subprocess.run(link, shell=True, cwd=BUILD, check=True)
    return tmp_path


# One process for all, since PyTorch takes seconds to import.
PROGRAM = """
import functools, os, sys
import numpy as np
from cases import CASES
from conftest import Setup
from gpuops import _native
from oracle import our_vjp
from test_cases import check

def outcome(mutation, name):
    os.environ["MUTATION"] = mutation
    _native.force_lowering(False)  # It drops all plans.
    case = next(case for case in CASES if case.name == name)
    try:
        check(case, np.dtype(np.float32), Setup("mps"), functools.partial(our_vjp, case.ours))
    except AssertionError:
        return "wrong"
    except RuntimeError as error:
        return "refused" if "the Metal double refuses" in str(error) else error
    return "right"

for mutation, name in zip(sys.argv[1::2], sys.argv[2::2]):
    print("outcome:", mutation, outcome("none", name), outcome(mutation, name))
"""


def test_each_mutation_fails_a_case_that_otherwise_passes(mutant):
    arguments = [word for name, (*_, case) in MUTATIONS.items() for word in (name, case)]
    status, output = python("-c", PROGRAM, *arguments, PYTHONPATH=f"{mutant}:{ROOT / 'tests'}")
    assert status == 0, output
    caught = re.findall(r"outcome: (\w+) right (?:wrong|refused)$", output, re.MULTILINE)
    assert caught == list(MUTATIONS), output
