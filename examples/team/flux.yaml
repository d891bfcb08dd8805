# Keelwright builds the cluster and installs Flux, which takes all else from a git repository.
version: 1
name: gitops

provider:
  hetzner: {location: nbg1}

distribution:
  k3s: {version: v1.37.1+k3s1}

access:
  allow: [203.0.113.0/24]

secrets:
  values:
    git: {env: GIT_TOKEN}

addons:
  charts:
    - name: flux
      chart: oci://ghcr.io/fluxcd-community/charts/flux2
      version: 2.17.1
      namespace: flux-system
  manifests:
    - apiVersion: v1
      kind: Secret
      metadata: {name: git, namespace: flux-system}
      stringData: {username: git, password: "${secrets.git}"}
    - apiVersion: source.toolkit.fluxcd.io/v1
      kind: GitRepository
      metadata: {name: cluster, namespace: flux-system}
      spec:
        url: https://git.example.com/shop/cluster.git
        ref: {branch: main}
        secretRef: {name: git}
        interval: 1m
    - apiVersion: kustomize.toolkit.fluxcd.io/v1
      kind: Kustomization
      metadata: {name: cluster, namespace: flux-system}
      spec:
        sourceRef: {kind: GitRepository, name: cluster}
        path: ./clusters/gitops
        interval: 10m
        prune: true
        # Taking this object out of the file then deletes nothing that Flux has made.
        deletionPolicy: Orphan

pools:
  - {name: control, role: controlPlane, count: 1, machine: {type: cx33}}
