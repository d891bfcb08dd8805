//! Simulated clouds and Kubernetes nodes on loopback.
