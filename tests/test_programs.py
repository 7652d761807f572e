"""The example and the benchmarks, as users run them."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run(*arguments, folder):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_recogniser_learns(tmp_path):
    output = run(ROOT / "examples/train_ocr.py", folder=tmp_path)
    print(output)
    rates = dict(re.findall(r"^(\w+) character error rate: ([\d.]+)%$", output, re.MULTILINE))
    assert list(rates) == ["float32", "int8"]
    assert all(0 < float(rate) <= 5 for rate in rates.values())
    assert (tmp_path / "ocr.png").read_bytes().startswith(b"\x89PNG")


def test_every_benchmark_suite_agrees_with_its_peers(tmp_path):
    output = run(
        ROOT / "benchmarks/run.py",
        "--first",
        "1",
        "--rounds",
        "1",
        "--seconds",
        "0",
        folder=tmp_path,
    )
    assert output.count("Geometric mean") == output.count("###") >= 6
