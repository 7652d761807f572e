"""Checks and times gpuops on a machine with an NVIDIA GPU, which need not be online.

    python tests/cudnn/gpu_check.py fetch      # where pip works: 30 MB into .gpu-check/wheels
    python tests/cudnn/gpu_check.py            # on the GPU's machine: all other parts
    python tests/cudnn/gpu_check.py example    # or only some

docs/cudnn.md says what that machine needs. With `--device cpu` this is a rehearsal.
"""

import argparse
import os
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / ".gpu-check"
WHEELS, SITE, HEADERS = KIT / "wheels", KIT / "site", KIT / "headers"
# What a machine that is set up for PyTorch does not have anyway.
TOOLS = ["scikit-build-core", "pybind11", "pythran", "apache-tvm-ffi", "mlxtend", "cuda-pathfinder"]
NVIDIA = (ROOT / "cmake/nvidia-headers.txt").read_text().split()
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
INSTALL = [*PIP, "install", "--no-index", "--no-deps", "--no-compile", "--upgrade", "--target"]


def fetch(options):
    platforms = [f"--platform=manylinux{tag}_x86_64" for tag in ("_2_28", "_2_27", "_2_24", "2014")]
    version = f"--python-version={options.python}"
    yield [*PIP, "download", "--no-deps", *platforms, version, "-d", WHEELS, *TOOLS, *NVIDIA]


def build(options):
    wheels = sorted(WHEELS.glob("*.whl"))
    nvidia = [wheel for wheel in wheels if wheel.name.startswith("nvidia")]
    yield [*INSTALL, SITE, *(wheel for wheel in wheels if wheel not in nvidia)]
    if options.wheel:
        yield [*INSTALL, SITE, "--ignore-requires-python", options.wheel]
        return
    yield [*INSTALL, HEADERS, *nvidia]
    folders = ",".join(str(path) for path in HEADERS.glob("nvidia/*/include"))
    os.environ["SKBUILD_CMAKE_DEFINE"] = f"GPUOPS_CUDA_HEADERS={folders}"
    yield [*INSTALL, SITE, "--no-build-isolation", "--ignore-requires-python", ROOT]


def cases(options):
    yield [sys.executable, "-m", "gpuops", "info"]
    yield [sys.executable, "-m", "gpuops", "check", "--device", options.device]
    own = [f"tests/cudnn/test_{name}.py" for name in ("full_size", "neighbours", "device")]
    # The other files have no test for a device, and import what the machine may lack.
    shared = sorted(p for p in ROOT.glob("tests/test_*.py") if b"setup" in p.read_bytes().lower())
    # A worker whose GPU has failed ends itself, and another takes its place.
    yield [
        "env", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", "XLA_PYTHON_CLIENT_PREALLOCATE=false",
        sys.executable, "-m", "pytest", "--device", options.device, "-p", "no:cacheprovider",
        f"--numprocesses={min(os.cpu_count(), 12)}", "--max-worker-restart=50", "--tb=short",
        "-vv",
        *(own if options.device != "cpu" else []), *shared,
    ]  # fmt: skip


def example(options):
    picture = options.logs / "ocr.png"
    yield [
        sys.executable,
        "examples/train_ocr.py",
        "--device",
        options.device,
        "--picture",
        picture,
    ]


def benchmark(options):
    run = [sys.executable, "benchmarks/run.py", "--device", options.device, "--rounds", "2"]
    yield [*run, "--first", "2", "training"]
    yield [*run, "ctc", "elementwise", "bandwidth"]
    yield [*run, "--first", "4", "int8", "recurrent", "convolution"]


# With the most seconds that each may take, which come to under 8 minutes.
PARTS = {build: 75, cases: 225, example: 45, benchmark: 120}


def run(part, options):
    """Runs all of a part's commands, whatever becomes of the first. Returns whether they passed."""
    start, statuses = time.monotonic(), []
    path = options.logs / f"{part.__name__}.log"
    with path.open("w") as log:
        for command in part(options):
            process = subprocess.Popen(
                command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )
            try:
                limit = PARTS.get(part, 600) * options.patience
                statuses.append(process.wait(start + limit - time.monotonic()))
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(process.pid, signal.SIGKILL)
                statuses.append("out of time")
                break
    lines = path.read_text().splitlines()
    print(*(line[-200:] for line in (lines if part is benchmark else lines[-15:])), sep="\n")
    verdict = f"FAILED {statuses}" if any(statuses) else "passed"
    print(
        f"== {part.__name__}: {verdict} in {time.monotonic() - start:.0f} s; see {path}\n",
        flush=True,
    )
    return not any(statuses)


def main():
    parts = {part.__name__: part for part in (fetch, *PARTS)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--wheel", type=Path, help="install this instead of building")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version, for fetch")
    parser.add_argument("--logs", type=Path, default=KIT / "logs")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    options.logs = options.logs.resolve()
    options.wheel = options.wheel and options.wheel.resolve()
    options.logs.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    os.environ.update(PYTHONPATH=str(SITE), PYTHONUNBUFFERED="1", PATH=path)

    failures = 0
    for part in [parts[name] for name in options.parts] or PARTS:
        failures += not run(part, options)
        if failures and part is build:
            break
    return failures


if __name__ == "__main__":
    sys.exit(main())
