#!/usr/bin/env bash
# A camera, an inference step, a display and a recorder, as four processes in any order.
set -euo pipefail
cd "$(dirname "$0")"
trap 'jobs -p | xargs -r kill' EXIT

pids=()
for role in $(shuf -e camera inference display recorder); do
  timeout 90 python3 theatre.py "$role" &
  pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid"; done
