# Builds the sdist, and every wheel from it. pyproject.toml says how each wheel is tested. One wheel
# for Windows and one for macOS then run the case table on the real GPU libraries.
name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        # The DirectML in Windows Server 2022 is too old.
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v5
        with:
          name: sdist
          path: dist
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install "cibuildwheel>=4.4,<5"
      - run: cibuildwheel --output-dir dist dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

      - name: Install one wheel with the test tools
        if: runner.os != 'Linux'
        run: pip install "$(echo dist/*-cp314-*.whl)[test]" && python -m gpuops info | tee info.txt

      # The runners have no GPU, and WARP is Windows' software adapter.
      - name: Check the DirectML back end through WARP
        if: runner.os == 'Windows'
        run: |
          pytest --numprocesses auto --device dml:warp tests/test_cases.py \
            tests/test_known_faults.py tests/directml/test_operators.py

      # The runners have a paravirtual GPU, on which MPSGraph may or may not run.
      - name: Check the MPS back end
        if: runner.os == 'macOS'
        run: |
          if reason=$(grep -E "Metal finds no GPU|is not Apple silicon" info.txt); then
            echo "::warning title=The MPS back end was NOT checked::$reason"
            echo "The MPS back end was built but **not checked**: this runner has no usable GPU." \
              >> "$GITHUB_STEP_SUMMARY"
          else
            python -m gpuops check --device mps
            pytest --device mps tests/test_cases.py tests/test_known_faults.py
          fi
