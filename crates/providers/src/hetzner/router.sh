#!/bin/sh
# router.sh ADDRESS GATEWAY OTHER_ADDRESS OTHER_GATEWAY: sends all that comes in on the link with one
# address to the gateway of the other. Hetzner's routes choose what comes, so it never changes.
set -eu

link_of() {
  ip -o address show to "$1" | cut -d ' ' -f 2 | grep .
}

# forward TABLE FROM TO GATEWAY
forward() {
  sysctl -qw "net.ipv4.conf.$2.rp_filter=0"
  ip route replace default via "$4" dev "$3" onlink table "$1"
  test -n "$(ip rule show priority "$1")" || ip rule add priority "$1" iif "$2" table "$1"
}

one=$(link_of "$1")
other=$(link_of "$3")
forward 101 "$one" "$other" "$4"
forward 102 "$other" "$one" "$2"
sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.ip_forward=1
