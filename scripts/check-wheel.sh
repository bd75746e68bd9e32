#!/usr/bin/env bash
# Build the wheel, install it outside the checkout with the image's pinned versions, and use it.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
uv build --quiet --out-dir "$work"  # the wheel is built from the sdist, so this checks both
uv venv --quiet "$work/venv"
uv pip install --quiet --python "$work/venv" --constraint constraints.txt "$work"/*.whl
KERNELFACE_TEST_INSTALLED=$work/venv/bin/kernelface ${PYTEST:-uv run pytest} tests/proof/check_wheel.py
