#!/usr/bin/env bash
# run.sh [--frames N]: cameras -> edges -> viewer, as three processes. They use a GPU if PyTorch has one.
set -euo pipefail
cd "$(dirname "$0")"
trap 'jobs -p | xargs -r kill' EXIT

python3 camera.py "$@" &
python3 edges.py &
python3 viewer.py &
for _ in 1 2 3; do wait -n; done
