#!/bin/sh
# Installs k3s and starts its agent. It is run again until it succeeds.
set -eu
addresses=$(sh /etc/keelwright/addresses.sh)
mkdir -p /etc/rancher/k3s/config.yaml.d
printf 'node-ip: "%s"\n' "$addresses" >/etc/rancher/k3s/config.yaml.d/20-node-ip.yaml

partial=/usr/local/bin/k3s.partial
curl -fsSL --retry 5 --connect-timeout 30 -o "$partial" "$BINARY_URL"
sum=$(sha256sum "$partial" | cut -d ' ' -f 1)
curl -fsSL --retry 5 --connect-timeout 30 "$CHECKSUMS_URL" | grep -x "$sum  $BINARY_NAME"
chmod 0755 "$partial"
mv -f "$partial" /usr/local/bin/k3s
ln -sf /usr/local/bin/k3s /usr/local/bin/crictl

systemctl daemon-reload
systemctl enable k3s-agent
systemctl start --no-block k3s-agent
