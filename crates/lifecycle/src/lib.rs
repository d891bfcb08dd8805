//! Create, change and destroy a Kubernetes cluster.
