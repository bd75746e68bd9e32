#!/usr/bin/env bash
# Check that each Python and system that docs/operating.md claims has a wheel of every dependency, so that nothing compiles.
set -euo pipefail
cd "$(dirname "$0")/.."

# `uv run` installs the versions in the lock, which are the same for every Mac.
locked=$(uv export --quiet --no-default-groups --all-extras --no-emit-project --no-hashes)
for python in 3.11 3.12 3.13 3.14; do
    systems=(aarch64-apple-darwin:14.0 x86_64-pc-windows-msvc: {aarch64,x86_64}-manylinux_2_28:)
    [[ $python == 3.14 ]] || systems+=(aarch64-apple-darwin:13.0 x86_64-apple-darwin:{13.0,14.0})
    for system in "${systems[@]}"; do
        MACOSX_DEPLOYMENT_TARGET=${system#*:} uv pip compile --quiet --only-binary :all: --python-version "$python" \
            --python-platform "${system%:*}" - <<<"$locked" >/dev/null
        echo "Wheels resolve for Python $python on ${system%:}"
    done
done
