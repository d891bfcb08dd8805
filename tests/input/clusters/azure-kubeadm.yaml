version: 1
name: harbor
provider:
  azure:
    subscription: 00000000-0000-0000-0000-000000000000
    location: westus2
    resourceGroup: harbor
    existingNetworks: [{name: shared, resourceGroup: network, location: westus2}]
    tags: {owner: platform}
distribution:
  kubeadm:
    version: v1.34.3
    imageRepository: registry.example.com/k8s
    packageRepository: https://apt.example.com/k8s
    apiServerArgs: {audit-log-path: /var/run/kubernetes/audit}
    controllerManagerArgs: {node-monitor-period: 10s}
    schedulerArgs: {profiling: 'false'}
    etcdArgs: {log-level: warn}
    kubeletArgs: {max-pods: '200'}
network: {cidr: 10.8.0.0/16}
dns:
  privateZone: {name: harbor.internal, resourceGroup: dns}
  publicZone: {name: example.com, resourceGroup: dns}
access:
  allow: [203.0.113.0/24]
  bastion: {dedicated: {machine: {type: Standard_B1ms}, location: westus2}}
registryMirrors: {docker.io: [https://mirror.example.com/hub]}
addons:
  cni: cilium
  charts:
    - {name: web, chart: oci://registry.example.com/nginx, version: 1.2.3, values: {banner: hello}}
pools:
  - name: control
    role: controlPlane
    subnet: 10.8.1.0/24
    existingSubnet: nodes
    machine: {type: Standard_D2s_v5, diskType: Premium_LRS, zones: [1], diskEncryptionSet: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/keys/providers/Microsoft.Compute/diskEncryptionSets/ours}
    kubeadm: {kubeletArgs: {cpu-manager-policy: static}}
    nodes:
      - {name: first, volumes: [{name: data, size: 10GiB, format: ext4, diskType: Premium_LRS}]}
proxy: {url: "http://proxy.example.com:3128", except: [example.org]}
registryAuth: {ghcr.io: {username: deploy, password: word}}
