extends: base.yaml
name: shop
protect: true

pools:
  - {name: control, count: 3, loadBalancer: {}}
  - {name: web, count: 4, machine: {type: cx33}}
