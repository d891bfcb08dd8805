network:
  cidr: 192.168.10.0/24
  gateway: 192.168.10.1
  nameservers: [192.168.10.1]
  bridge: vmbr0
  reserved: [192.168.10.2-192.168.10.19, 192.168.10.100-192.168.10.254] # In use already, as by DHCP.

api:
  vip: auto # An address that the control planes share.

pools:
  - name: control
    role: controlPlane
    count: 1 # To survive a failure, use 3.
    machine: {cores: 2, memory: 4GiB, disk: 32GiB}

  - name: worker
    count: 2
    machine: {cores: 4, memory: 8GiB, disk: 64GiB}
