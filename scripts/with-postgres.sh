#!/usr/bin/env bash
# Run a command beside a throwaway PostgreSQL cluster, named in KERNELFACE_TEST_POSTGRES.
#   scripts/with-postgres.sh uv run --extra postgres pytest
set -euo pipefail

programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
[[ -x $programs/initdb ]] || programs=$(pg_config --bindir)
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
folder=$(mktemp -d)

as_owner() { (cd / && "${owner[@]}" "$programs/$1" --pgdata "$folder" "${@:2}" >/dev/null); }
owner=(env)
if ((EUID == 0)); then  # PostgreSQL refuses to run as root
    chown postgres "$folder"
    owner=(runuser -u postgres --)
fi
trap 'as_owner pg_ctl stop --mode immediate || true; rm -rf "$folder"' EXIT

as_owner initdb --username postgres --auth trust --encoding UTF8 --no-locale --no-sync
as_owner pg_ctl start --log "$folder/server.log" \
    --options "-c port=$port -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
KERNELFACE_TEST_POSTGRES=postgresql://postgres@127.0.0.1:$port/postgres "$@"
