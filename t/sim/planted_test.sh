#!/bin/sh
# Each planted/NAME is ringsim with one fault put into a copy of one source file, by
# planted/NAME.sed: its first line names the file, and its second the settings that expose it.
# The history checker, or a scenario's ban on degrading, must catch the fault on a seed that the
# true code passes.
set -eu

for script in "${srcdir:?}"/t/sim/planted/*.sed; do
    name=$(basename "$script" .sed)
    pins="scenario=0 faults=0 fault_count=8 tight=0 memory_only=0 $(sed -n '2s/^# //p' "$script")"
    # shellcheck disable=SC2086 # the pins are words
    seed=$("planted/$name" -n 2000 1 $pins |
        sed -En '/breaks a promise|degraded where none may/,$s/.*ringsim -v ([0-9]+).*/\1/p')
    if [ -z "$seed" ]; then
        echo "$name was not caught"
        exit 1
    fi
    echo "$name was caught on seed $seed"
    # shellcheck disable=SC2086
    ./ringsim "$seed" $pins
done
