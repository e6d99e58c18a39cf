#!/bin/bash
# Runs a ring of three nodes on this machine until interrupted. Arguments go to each node.
set -euo pipefail

port=${RING_PORT:-11211}
peer_port=$((port + 100))
directory=ringcached-ring
seeds=127.0.0.1:$peer_port,127.0.0.1:$((peer_port + 1)),127.0.0.1:$((peer_port + 2))
nodes=()

stop_nodes() {
    kill "${nodes[@]}" 2>/dev/null || true
    wait
}

# Not by status's exit code, which any warning spoils; nor by `wait`, which would outwait a dead node.
await_settled() {
    until [[ $(ringctl --data-dir "$directory/node$1" status --json 2>&1) == *'"settled": true'* ]]; do
        for node in "${nodes[@]}"; do
            kill -0 "$node" 2>/dev/null || exit 1 # it has said why
        done
        sleep 0.2
    done
}

umask 077
mkdir -p "$directory"
[[ -s $directory/secret ]] || head -c 32 /dev/urandom | base64 >"$directory/secret"

trap stop_nodes EXIT
for i in 0 1 2; do
    ringcached -p $((port + i)) --data-dir "$directory/node$i" --secret-file "$directory/secret" \
        --peer-listen "127.0.0.1:$((peer_port + i))" --join "$seeds" --expect 3 "$@" &
    nodes+=($!)
done
for i in 0 1 2; do
    await_settled $i
done

cat <<EOF

Three nodes serve 127.0.0.1:$port, :$((port + 1)) and :$((port + 2)), with their data in $directory/.

  Write through one:     printf 'set greeting 0 0 5\r\nhello\r\nquit\r\n' | nc 127.0.0.1 $port
  Read through another:  printf 'get greeting\r\nquit\r\n' | nc 127.0.0.1 $((port + 2))
  Look at the ring:      $(command -v ringctl) --data-dir $directory/node0 status
  Crash the first node:  kill -9 ${nodes[0]}

Ctrl-C stops them all.
EOF
wait
