#!/usr/bin/env bash
# Check that installing compiles nothing on the systems that we do not run on.
set -euo pipefail
cd "$(dirname "$0")/.."

extras=(--extra postgres --extra heic)
project=$PWD/pyproject.toml
# `uv run` takes its versions from one resolution for all systems. pip and uvx resolve for the system at hand.
locked=$(uv export --quiet --no-default-groups --no-emit-project --no-hashes "${extras[@]}")
cd /  # away from the project's own settings for uv

for system in {aarch64,x86_64}-apple-darwin:{13.0,14.0} x86_64-pc-windows-msvc: aarch64-manylinux_2_28:; do
    resolve() {
        MACOSX_DEPLOYMENT_TARGET=${system#*:} uv pip compile --quiet --python-platform "${system%:*}" \
            --python-version "${PYTHON_VERSION:-3.13}" "$@"
    }
    echo "${system%:}"
    resolve --only-binary :all: - <<<"$locked" >/dev/null
    resolve "${extras[@]}" "$project" | resolve --only-binary :all: - >/dev/null
done
