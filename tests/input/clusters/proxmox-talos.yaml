version: 1
name: lab
provider:
  proxmox: {endpoint: 'https://pve1.example.com:8006', location: pve1, storage: fast, imageStorage: local, pool: team/lab, tls: {caFile: ca.pem}}
distribution:
  talos:
    version: v1.12.6
    kubernetes: v1.34.3
    factoryUrl: https://factory.example.com/images
    extensions: [siderolabs/i915]
    kernelArgs: [quiet]
    cniManifests: [https://example.com/cni.yaml]
    patches: [{machine: {sysctls: {vm.swappiness: low}}}]
network:
  cidr: [192.168.10.0/24, 'fd00:a::/64']
  gateway: 192.168.10.1
  bridge: vmbr0
  extra: [{name: replication, cidr: 10.20.0.0/24, bridge: vmbr1, vlan: 20, mtu: 9000}]
api: {vip: auto}
access:
  bastion: {existing: {host: jump.example.com, hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAIuRjNFRcB1n4VcOcWDMHA8lD75rkkUmIzUu6BoMekA jump}}
pools:
  - name: control
    role: controlPlane
    networks: [replication]
    machine: {cpuType: host, storage: fast, pci: [card]}
    nodes:
      - name: first
        location: pve2
        addresses: [192.168.10.41, 10.20.0.41]
        labels: {example.com/tier: web}
        tags: [storage]
        volumes: [{name: data, size: 10GiB, format: xfs, storage: slow}]
proxy: {url: "http://proxy.example.com:3128", except: [example.org]}
registryAuth: {ghcr.io: {username: deploy, password: word}}
