extends: base.yaml
name: shop-staging

addons:
  charts:
    - name: monitoring
      values:
        prometheus:
          prometheusSpec: {retention: 1d}

pools:
  - {name: control, count: 1}
  - {name: web, count: 1}
