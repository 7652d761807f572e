"""The command line: ``python -m gpuops info`` and ``python -m gpuops check``."""

import argparse
import platform
import sys

import numpy as np

from . import _native
from ._check import check
from ._device import Device, devices


def info() -> None:
    print(f"gpuops {_native.version}, NumPy {np.__version__}, Python {platform.python_version()}")
    for backend, found, reason in _native.backends():
        print(f"{backend}:" if found else f"{backend}: unavailable: {reason}")
        for name, description in found.items():
            print(f"  {name}: {description}")
    print(
        f"  instruction sets that GPUOPS_CPU_ISA can cap: {', '.join(_native.instruction_sets())}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuops")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list devices and versions, and why a back end is unavailable")
    checking = commands.add_parser(
        "check", help="run every op on a device, and compare the results"
    )
    checking.add_argument("--device", help="by default the first that `info` lists")
    options = parser.parse_args()
    try:
        if options.command == "info":
            info()
            return 0
        return 0 if check(Device(options.device) if options.device else devices()[0]) else 1
    except (_native.DeviceError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
