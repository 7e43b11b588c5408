# Builds and checks the files to publish, and uploads none of them to an index.
#
# THIS WORKFLOW HAS NOT BEEN RUN. No wheel has been built with cibuildwheel, or for Arm or macOS.
name: distributions

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  sdists-and-pure-wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      - run: uv run --no-project --python 3.11 python tools/check_dists.py --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: sdists-and-pure-wheels
          path: |
            dist/*.tar.gz
            dist/*-none-any.whl

  kernel-wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v6
      - uses: astral-sh/setup-uv@v7
      # cibuildwheel repairs each wheel, and tests it in a fresh environment outside the checkout.
      - run: uvx --python 3.13 "cibuildwheel>=3,<4" csrc --output-dir dist
        env:
          CIBW_BUILD: cp311-* cp312-* cp313-*
          CIBW_SKIP: "*-musllinux_*"  # jaxlib has no wheel there.
          CIBW_ENVIRONMENT: ECPPO_CUDA=OFF  # The build images have no nvcc.
          CIBW_TEST_COMMAND: >-
            pip install {project}/packages/ecppo &&
            ecppo train CartPole-v1 --agent ensemble --steps 16384 --backend native --out run
      - uses: actions/upload-artifact@v7
        with:
          name: kernels-${{ matrix.os }}
          path: dist/*.whl
