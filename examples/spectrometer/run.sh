#!/usr/bin/env bash
# run.sh OUT.mcap: digitiser -> cuFFT stage -> detector and recorder, as four processes. It needs a GPU, and
# build/release/bin on the PATH.
set -euo pipefail
trap 'jobs -p | xargs -r kill' EXIT

framecast record telescope/spectra --out "${1:?name the recording}" --name recorder &
for role in detector channeliser digitiser; do framecast-spectrometer $role & done
for _ in 1 2 3 4; do wait -n; done
