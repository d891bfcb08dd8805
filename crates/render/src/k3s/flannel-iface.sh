#!/bin/sh
# Points flannel at the link that holds the given address. Its name depends on the image and the
# machine type, and flannel's own choice would be the public link.
set -eu
link=$(ip -o address show to "$1" | cut -d ' ' -f 2)
if test -z "$link"; then
  echo "no link has the address $1" >&2
  exit 1
fi
mkdir -p /etc/rancher/k3s/config.yaml.d
printf 'flannel-iface: "%s"\n' "$link" > /etc/rancher/k3s/config.yaml.d/10-flannel-iface.yaml
