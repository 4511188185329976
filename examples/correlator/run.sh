#!/usr/bin/env bash
# Eight digitisers and a correlator, in any order. It needs framecast-digitiser and framecast-correlator on the PATH.
set -euo pipefail
trap 'jobs -p | xargs -r kill' EXIT

pids=()
while read -ra role; do
  timeout 90 "${role[@]}" &
  pids+=($!)
done < <(shuf -e framecast-correlator "framecast-digitiser "{0..7})
for pid in "${pids[@]}"; do wait "$pid"; done
