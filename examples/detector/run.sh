#!/usr/bin/env bash
# A detector, three workers and a collector, in any order. Worker 0 dies, and no frame is lost.
set -euo pipefail
cd "$(dirname "$0")"
trap 'jobs -p | xargs -r kill' EXIT

pids=()
while read -ra role; do
  timeout 90 python3 detector.py "${role[@]}" &
  pids+=($!)
done < <(shuf -e detector collector "worker "{0..2})
for pid in "${pids[@]}"; do wait "$pid"; done
