#!/usr/bin/env bash
# Validate compose.yaml. This needs Compose 2, as Docker's plugin or as `docker-compose`, but no engine.
set -euo pipefail
cd "$(dirname "$0")/.."

compose=(docker compose)
"${compose[@]}" version >/dev/null 2>&1 || compose=(docker-compose)
KERNELFACE_API_KEY=key POSTGRES_PASSWORD=password "${compose[@]}" config --quiet
if KERNELFACE_API_KEY='' POSTGRES_PASSWORD=password "${compose[@]}" config --quiet 2>/dev/null; then
    echo "compose.yaml accepts an empty key" >&2
    exit 1
fi
echo "compose.yaml is valid"
