//! Certificate authorities, keys, tokens and the secrets file of a Kubernetes cluster.
