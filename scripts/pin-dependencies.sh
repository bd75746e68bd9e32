#!/usr/bin/env bash
# Write constraints.txt, the Docker image's versions: those that the tests run with. --upgrade takes the newest.
set -euo pipefail
cd "$(dirname "$0")/.."

pins=$(uv export --quiet --no-default-groups --extra postgres --extra heic --no-emit-project --no-hashes --no-annotate --no-header "$@")
printf '# Written by scripts/pin-dependencies.sh.\n%s\n' "$pins" >constraints.txt
