# The running clusters. Between them they have every block whose keys are to be changed.
hetzner_k3s:
  version: 1
  name: demo
  provider: {hetzner: {location: nbg1}}
  distribution: {k3s: {version: v1.33.9+k3s1}}
  access:
    allow: [203.0.113.0/24]
    bastion: {dedicated: {machine: {type: cx23}}}
  os:
    files: [{path: /etc/motd, content: hello}]
  addons:
    charts: [{name: db, repository: "https://charts.example.com", version: 1.0.0}]
  pools:
    - {name: control, role: controlPlane, count: 2, machine: {type: cx23}, loadBalancer: {}}
    - name: work
      machine: {type: cx23}
      os:
        files: [{path: /etc/issue, content: hello}]
      volumes: [{name: data, size: 10GiB, format: ext4}]
      ports: [{port: 8080}]
      loadBalancer:
        ports: [{port: 80}]
      nodes:
        - name: work-a
          volumes: [{name: own, size: 10GiB, format: ext4}]

hetzner_talos:
  version: 1
  name: demo
  provider: {hetzner: {location: nbg1}}
  distribution: {talos: {version: v1.12.6, kubernetes: v1.33.3}}
  access:
    allow: [203.0.113.0/24]
    bastion: {existing: {name: jump}}
  pools:
    - {name: control, role: controlPlane, count: 2, machine: {type: cx23}}

hetzner_autoscaled:
  version: 1
  name: demo
  provider: {hetzner: {location: nbg1}}
  distribution: {k3s: {version: v1.34.2+k3s1}}
  access: {allow: [203.0.113.0/24]}
  pools:
    - {name: control, role: controlPlane, count: 1, machine: {type: cx23}}
    - {name: burst, autoscale: {min: 2, max: 2}, machine: {type: cx23}}

proxmox_talos:
  version: 1
  name: demo
  provider: &proxmox
    proxmox: {endpoint: "https://pve1.example.com:8006", location: pve1}
  distribution: {talos: {version: v1.12.6, kubernetes: v1.33.3}}
  network: &flat
    cidr: 192.168.10.0/24
    gateway: 192.168.10.1
    extra:
      - {name: spare, cidr: 192.168.30.0/24, vlan: 30}
      - {name: storage, cidr: 192.168.20.0/24, vlan: 20}
  api: {vip: 192.168.10.5}
  pools: &guests
    - {name: control, role: controlPlane, count: 3, networks: storage}
    - name: work
      volumes: [{name: data, size: 10GiB, format: ext4}]
      nodes:
        - name: work-a
          volumes: [{name: own, size: 10GiB}]

proxmox_kubeadm:
  version: 1
  name: demo
  provider: *proxmox
  distribution: {kubeadm: {version: v1.33.3}}
  network: *flat
  api: {vip: 192.168.10.5}
  pools: *guests

azure_kubeadm:
  version: 1
  name: demo
  provider: {azure: {subscription: 00000000-0000-0000-0000-000000000000, location: westus2}}
  distribution: {kubeadm: {version: v1.33.3}}
  access:
    allow: [203.0.113.0/24]
    bastion: {dedicated: {machine: {type: Standard_D2s_v5}}}
  dns:
    privateZone: {name: demo.internal}
    publicZone: {name: example.com, resourceGroup: zones}
  pools:
    - {name: control, role: controlPlane, count: 2, machine: {type: Standard_D2s_v5}}
    - name: work
      machine: {type: Standard_D2s_v5}
      volumes: [{name: data, size: 10GiB, format: ext4}]
      ports: [{port: 8080}]
      loadBalancer:
        ports: [{port: 80}]
      nodes:
        - name: work-a
          volumes: [{name: own, size: 10GiB}]

existing_k3s:
  version: 1
  name: demo
  provider: {existing: {}}
  distribution: {k3s: {version: v1.33.9+k3s1}}
  network: {cidr: 192.168.10.0/24}
  api: {vip: 192.168.10.5}
  pools:
    - name: control
      role: controlPlane
      nodes: [{name: control-a, addresses: 192.168.10.11}]
    - name: work
      volumes: [{name: data, size: 10GiB, format: ext4, device: /dev/disk/by-id/data}]
      nodes:
        - name: work-a
          addresses: 192.168.10.21
          volumes: [{name: own, size: 10GiB, format: ext4, device: /dev/disk/by-id/own}]
