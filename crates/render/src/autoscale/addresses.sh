#!/bin/sh
# Prints this machine's address in each of $SUBNETS, with commas between. Fails until it has them.
set -eu
separator=
for subnet in $SUBNETS; do
  address=$(ip -o address show to "$subnet" | awk '{print $4}' | cut -d / -f 1 | head -n 1)
  test -n "$address"
  printf '%s%s' "$separator" "$address"
  separator=,
done
