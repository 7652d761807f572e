"""Every .mm file type-checks for macOS 14, and the check catches what it should."""

import functools
import platform
import re
import subprocess

import pytest
from metal_double import HEADERS, ROOT, SOURCES


@functools.cache
def flags():
    """Apple's target, with this machine's C and C++ libraries."""
    search = subprocess.run(
        ["clang++-16", "-E", "-v", "-xc++", "/dev/null"], capture_output=True, text=True
    ).stderr
    folders = re.search(r"<\.\.\.> search starts here:(.*)End of search", search, re.DOTALL)[1]
    processor = platform.machine().replace("aarch64", "arm64")
    return [
        *f"-target {processor}-apple-macos14.0 -std=c++20 -fobjc-arc -nostdinc -U__nonnull".split(),
        "-D_GNU_SOURCE",
        *["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wunguarded-availability"],
        *(f"-isystem{folder}" for folder in [HEADERS, *folders.split()]),
        f"-I{ROOT / 'csrc'}",
    ]


def errors_in(source):
    command = ["clang++-16", "-fsyntax-only", "-Werror", *flags(), "-xobjective-c++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert bool(result.returncode) == bool(result.stderr)
    return result.stderr


@pytest.mark.parametrize("path", sorted(SOURCES.glob("*.mm")), ids=lambda path: path.name)
def test_type_checks(path):
    assert errors_in(path.read_text()) == ""


# (right, wrong, what clang says)
MISTAKES = [
    ("exponentWithTensor", "exponentialWithTensor", "declares the selector 'exponentialWith"),
    ("truePredicateTensor:", "trueTensor:", "selectWithPredicateTensor:trueTensor:"),
    ("tanhWithTensor:a", "tanhWithTensor:graph", "with an lvalue of type 'MPSGraph *"),
    ("negativeWithTensor:a", "bitwiseNOTWithTensor:@1", "with an rvalue of type 'NSNumber *"),
    (
        "[graph erfWithTensor:a",
        "[graph scaledDotProductAttentionWithQueryTensor:a keyTensor:a valueTensor:a scale:1",
        "only available on macOS 15.0",
    ),
]


def test_mistakes_are_caught():
    source = (SOURCES / "elementwise.mm").read_text()
    for right, wrong, _ in MISTAKES:
        assert right in source
        source = source.replace(right, wrong)
    errors = errors_in(source)
    assert [message for *_, message in MISTAKES if message not in errors] == []
