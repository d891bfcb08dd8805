#!/bin/sh
# Installs what the image lacks, and joins the cluster. It is run again until it succeeds.
set -eu
addresses=$(sh /etc/keelwright/addresses.sh)

packages=
containerd --version | grep "$CONTAINERD_MODULE" || packages=containerd
if test "$(kubeadm version -o short)" != "$VERSION"; then
  mkdir -p /etc/apt/keyrings
  curl -fsSL --retry 5 --connect-timeout 30 -o "$KEY_PATH" "$KEY_URL"
  chmod 0644 "$KEY_PATH"
  echo "$SOURCE" >/etc/apt/sources.list.d/kubernetes.list
  packages="$packages kubeadm=$PACKAGE_VERSION kubelet=$PACKAGE_VERSION kubectl=$PACKAGE_VERSION"
fi
if test -n "$packages"; then
  export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
  apt-get update
  # shellcheck disable=SC2086  # a list of words
  apt-get -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold install -y \
    --allow-change-held-packages --allow-downgrades $packages
  apt-mark hold kubeadm kubelet kubectl
fi

# Distributions ship a configuration that suits Docker, not a kubelet under systemd.
if ! grep -qs 'SystemdCgroup = true' /etc/containerd/config.toml; then
  pause=$(kubeadm config images list "--kubernetes-version=$VERSION" "--image-repository=$IMAGE_REPOSITORY" | grep /pause:)
  mkdir -p /etc/containerd
  sed "s|PAUSE_IMAGE|$pause|" /etc/keelwright/containerd.toml >/etc/containerd/config.toml
fi
systemctl daemon-reload
systemctl enable containerd
systemctl restart containerd
modprobe -a overlay br_netfilter || true
sysctl -p /etc/sysctl.d/90-kubernetes.conf
systemctl enable kubelet

sed -i "s|NODE_ADDRESSES|$addresses|" /etc/keelwright/join.yaml
if ! kubeadm join --config /etc/keelwright/join.yaml; then
  kubeadm reset --force
  exit 1
fi
rm -f /etc/keelwright/join.yaml
