#!/usr/bin/env bash
# Generate the Python client from openapi.json, into ./kernelface-client or the folder given.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

openapi-python-client generate --path "$root/openapi.json" --meta uv \
    --output-path "${1:-$root/kernelface-client}" --overwrite --fail-on-warning
