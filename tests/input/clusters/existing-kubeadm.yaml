version: 1
name: rack
provider:
  existing:
    ssh: {user: admin, port: 2222, identityFile: keys/rack, knownHostsFile: keys/hosts}
distribution: {kubeadm: {version: v1.34.3, controlPlaneEndpoint: "api.example.com:6443"}}
api: {vip: 192.168.1.10}
pools:
  - name: control
    role: controlPlane
    nodes:
      - name: first
        addresses: [192.168.1.11]
        interface: eno1
        volumes: [{name: data, size: 10GiB, format: ext4, device: /dev/sdb}]
