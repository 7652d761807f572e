# Builds the macOS wheels, and checks the MPS back end on the runner's GPU if it has one. That is a
# paravirtual GPU, on which MPSGraph may or may not run.
name: macOS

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
    runs-on: macos-15
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "cibuildwheel>=3,<4"
      - run: cibuildwheel --output-dir wheelhouse
        env:
          CIBW_BUILD: cp311-macosx_arm64 cp312-macosx_arm64 cp313-macosx_arm64
          CIBW_ENVIRONMENT: MACOSX_DEPLOYMENT_TARGET=14.0 SKBUILD_CMAKE_DEFINE=GPUOPS_MPS=ON
          CIBW_TEST_COMMAND: python -m gpuops check --device cpu
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-macos
          path: wheelhouse/*.whl
      - name: Check the MPS back end
        shell: bash
        run: |
          pip install "$(echo wheelhouse/*-cp312-*.whl)[test]"
          python -m gpuops info | tee info.txt
          if reason=$(grep -E "Metal finds no GPU|is not Apple silicon" info.txt); then
            echo "::warning title=The MPS back end was NOT checked::$reason"
            echo "The MPS back end was built but **not checked**: this runner has no usable GPU." \
              >> "$GITHUB_STEP_SUMMARY"
          else
            python -m gpuops check --device mps
            pytest --device mps tests/test_cases.py tests/test_known_faults.py
          fi
