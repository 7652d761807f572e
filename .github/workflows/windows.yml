# Builds the Windows wheels with MSVC, and runs the case table on real DirectML. The runners have no
# GPU, so that is through WARP, Windows' software adapter.
name: Windows

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: windows-2025 # The DirectML in Windows Server 2022 is too old.
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=3,<4"
      - run: cibuildwheel --output-dir wheelhouse
        env:
          CIBW_BUILD: cp311-win_amd64 cp312-win_amd64 cp313-win_amd64
          CIBW_TEST_COMMAND: python -m gpuops check && python -m gpuops check --device dml:warp
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-windows
          path: wheelhouse/*.whl
      - name: Run the case table through WARP
        shell: bash
        run: |
          pip install "$(echo wheelhouse/*-cp312-*.whl)[test]"
          python -m gpuops info
          pytest --numprocesses auto --device dml:warp tests/test_cases.py \
            tests/test_known_faults.py tests/directml/test_operators.py
