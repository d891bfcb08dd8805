# What production and staging share. It is no whole cluster: each of them adds a name and sizes.
version: 1

x-small: &small {type: cx23}

provider:
  hetzner: {location: nbg1}

distribution:
  k3s: {version: v1.37.1+k3s1}

access:
  allow: [203.0.113.0/24]

secrets:
  values:
    grafana: {env: GRAFANA_PASSWORD}

addons:
  charts:
    - name: ingress
      repository: https://traefik.github.io/charts
      chart: traefik
      version: 37.0.0
      # Its pods take the ports to which the pool's load balancer forwards.
      namespaceLabels: {pod-security.kubernetes.io/enforce: privileged}
      values:
        deployment: {kind: DaemonSet}
        service: {type: ClusterIP}
        ports: {web: {hostPort: 80}, websecure: {hostPort: 443}}
    - name: cert-manager
      repository: https://charts.jetstack.io
      version: v1.19.1
      values:
        crds: {enabled: true}
    - name: monitoring
      repository: https://prometheus-community.github.io/helm-charts
      chart: kube-prometheus-stack
      version: 79.0.0
      namespaceLabels: {pod-security.kubernetes.io/enforce: privileged}
      valuesFiles: [monitoring.yaml]
  manifests: [manifests/]

pools:
  - {name: control, role: controlPlane, machine: *small}
  - name: web
    machine: *small
    maxUnavailable: 25%
    loadBalancer: {ports: [80, 443]}
