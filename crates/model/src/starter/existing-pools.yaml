network:
  cidr: 192.168.10.0/24
  gateway: 192.168.10.1

pools:
  - name: control
    role: controlPlane
    nodes: # To survive a failure, list 3 and set `api.vip`.
      - {name: control-1, addresses: [192.168.10.11]}

  - name: worker
    nodes:
      - {name: worker-1, addresses: [192.168.10.21]}
      - {name: worker-2, addresses: [192.168.10.22]}
