#!/usr/bin/env bash
# Check that the newest allowed versions have wheels for the systems that we do not run on, so that nothing compiles.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
uv lock --quiet
for system in {aarch64,x86_64}-apple-darwin:{13.0,14.0} x86_64-pc-windows-msvc: aarch64-manylinux_2_28:; do
    MACOSX_DEPLOYMENT_TARGET=${system#*:} UV_PROJECT_ENVIRONMENT=$scratch/venv uv sync --quiet --dry-run --no-build \
        --frozen --no-install-project --all-extras --python-platform "${system%:*}"
    echo "Wheels resolve for ${system%:}"
done
