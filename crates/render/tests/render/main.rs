//! The rendered files, as their readers get them.
#![cfg(test)]

mod access;
mod addons;
mod autoscale;
mod cloud_init;
mod endpoints;
mod export;
mod inputs;
mod k3s;
mod kubeadm;
mod networks;
mod oidc;
mod outbound;
mod references;
mod refusals;
mod site;
mod talos;
