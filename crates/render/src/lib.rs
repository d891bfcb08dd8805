//! Node configuration for k3s, Talos and kubeadm as pure functions.
