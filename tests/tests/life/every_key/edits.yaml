# A key takes the entry for its longest ending. `on-PROVIDER` and `on-others` choose by provider.
samples:
  name: other
  protect: true
  acknowledge: [even-control-planes]
  registryMirrors: {docker.io: ["https://mirror.example.com"]}
  registryAuth: {ghcr.io: {username: deploy, password: word}}
  backups: {schedule: "0 3 * * *", s3: {endpoint: "https://s3.example.com", bucket: backups, accessKey: id, secretKey: word}}
  proxy: {url: "http://proxy.example.com:3128"}
  trustedAuthorities: [missing.pem]
  recipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]

  location: {on-hetzner: fsn1, on-azure: eastus2, on-others: pve2}
  endpoint: "https://pve2.example.com:8006"
  storage: {on-proxmox: nfs, on-others: false}
  addons.storage: {on-proxmox: true, on-others: false}
  imageStorage: nfs
  template: 9000
  pool: kubernetes
  caFile: missing.pem
  fingerprint: "0000000000000000000000000000000000000000000000000000000000000000"
  subscription: 11111111-1111-1111-1111-111111111111
  environment: china
  credentials: clientSecret
  resourceGroup: other
  existingResourceGroup: borrowed
  outbound: natGateway
  azure.tags: {team: web}
  ssh.user: ops
  ssh.port: 2222
  identityFile: key
  knownHostsFile: hosts

  k3s.version: v1.34.3+k3s1
  talos.version: v1.12.7
  kubeadm.version: v1.34.3
  charts[].version: 2.0.0
  kubernetes: v1.34.3
  downloadUrl: "https://mirror.example.com/k3s"
  options: {kubelet-arg: [max-pods=200]}
  serverOptions: {etcd-snapshot-retention: 14}
  agentOptions: {kubelet-arg: [max-pods=200]}
  factoryUrl: "https://factory.example.com"
  schematic: ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515
  extensions: [siderolabs/qemu-guest-agent]
  kernelArgs: [nosmt]
  overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}
  secureBoot: true
  installDisk: /dev/sdb
  installDiskSelector: {size: ">= 30GB"}
  cniManifests: ["https://example.com/calico.yaml"]
  nvidiaBranch: lts
  patches: &patch [{machine: {sysctls: {vm.swappiness: "1"}}}]
  controlPlanePatches: *patch
  workerPatches: *patch
  imageRepository: mirror.example.com/k8s
  packageRepository: "https://mirror.example.com/core:/stable:"
  apiServerArgs: &verbose {v: "3"}
  controllerManagerArgs: *verbose
  schedulerArgs: *verbose
  etcdArgs: {snapshot-count: "5000"}
  kubeadm.files: [{path: /etc/audit/policy.yaml, content: "rules: []"}]
  kubeadm.volumes: [{path: /var/log/audit}]
  kubeletArgs: *verbose

  network.cidr: {on-hetzner: [10.0.0.0/16, "fd00:1::/48"], on-azure: 10.0.0.0/15, on-others: 192.168.10.0/23}
  extra[].cidr: 192.168.20.0/23
  pods: {on-hetzner: 10.40.0.0/14, on-existing: 10.40.0.0/14, on-others: 10.244.0.0/15}
  services: 10.112.0.0/12
  network.reserved: {on-hetzner: 10.0.200.0/24, on-azure: 10.0.200.0/24, on-others: 192.168.10.200}
  extra[].reserved: 192.168.20.200
  network.gateway: 192.168.10.254
  extra[].gateway: 192.168.20.254
  nameservers: [192.0.2.53]
  clusterDomain: other.local
  clusterDns: {on-hetzner: 10.43.0.53, on-existing: 10.43.0.53, on-others: 10.96.0.53}
  bridge: vmbr1
  vlan: 40
  mtu: 1400
  extra[].name: other
  privateZone.name: other.internal
  publicZone.name: example.org

  host: other.example.com
  vip: 192.168.10.6
  sans: [kube.example.com]
  oidc: {issuer: "https://id.example.com", clientId: kubernetes, groupsClaim: groups}
  private: true
  open: true
  allow: [198.51.100.0/24]
  sshKeys: [&key ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl operator]
  internal: true
  existing.name: gate
  existing.user: ops
  existing.port: 2222
  hostKey: *key

  image:
    on-hetzner: debian-12
    on-azure: Debian:debian-12:12-gen2:latest
    on-others: "https://images.example.com/other.qcow2"
  user: ops
  sshPort: 2222
  timezone: Asia/Tokyo
  locale: de_DE.UTF-8
  timeServers: [ntp.example.com]
  packages: [jq]
  files[].path: /etc/other
  content: other
  mode: "0600"
  sysctls: {vm.swappiness: "1"}
  commands: [uptime]

  cni: cilium
  cloudController: {on-proxmox: true, on-others: false}
  repository: "https://other.example.com"
  chart: other
  namespace: other
  auth: {username: deploy, password: word}
  namespaceLabels: {team: ops}
  values: {replicas: 2}
  valuesFiles: [missing.yaml]
  manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}]
  secrets.values: {unused: {env: UNUSED}}

  role: controlPlane
  count: {on-proxmox: 4, on-others: 3}
  min: 1
  max: 3
  subnet: 10.0.100.0/24
  networks: [spare]
  publicIp: {on-azure: true, on-others: false}
  labels: {example.com/tier: web}
  taints: ["example.com/web=true:NoSchedule"]
  tags: [storage]
  maxUnavailable: 2
  schedulable: true
  addresses: {on-hetzner: 10.0.2.99, on-azure: 10.0.2.99, on-others: 192.168.10.99}
  reachAt: 192.168.10.22
  interface: eth0
  mac: "02:00:00:00:00:01"

  machine.type: {on-hetzner: cx33, on-others: Standard_D4s_v5}
  cores: 4
  memory: 8GiB
  disk: 80GiB
  diskType: Premium_LRS
  diskEncryptionSet: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/keys/providers/Microsoft.Compute/diskEncryptionSets/ours
  trustedLaunch: true
  zones: ["1"]
  architecture: arm64
  cpuType: host
  pci: [gpu]

  size: 20GiB
  format: xfs
  mount: /srv
  device: /dev/disk/by-id/other

  port: 8443
  protocol: udp
  from: [198.51.100.0/24]
  loadBalancer.type: lb21
  proxyProtocol: true
  targetPort: 30080
  healthCheck.protocol: http
  path: /healthz
  interval: 20
  timeout: 5
  retries: 4

# Keys that no edit of these clusters can reach, and why.
untried:
  version: there is only one
  extends: is gone once the file has been read
  existingNetworks[].name: &borrowed needs a network that someone else has made
  existingNetworks[].resourceGroup: *borrowed
  existingNetworks[].location: *borrowed
  existingSubnet: *borrowed
  dedicated.machine.cores: &for-proxmox is for Proxmox, which has no dedicated bastion
  dedicated.machine.cpuType: *for-proxmox
  dedicated.machine.memory: *for-proxmox
  dedicated.machine.pci: *for-proxmox
  dedicated.machine.storage: *for-proxmox
  dedicated.machine.template: *for-proxmox
  platform: is for Talos on existing machines
  controlPlaneEndpoint: needs an endpoint that someone else provides, as in adopt/
  encryptSecrets: can only be left off, as in adopt/
  routerType: needs over 100 servers
  pools[].provider: &mixed needs a machine beside the provider's, as in mixed.rs
  vswitch: *mixed
  spot: is for autoscaled pools on Azure
  nextHop: needs a firewall that someone else has made
  openshift.assets: &installer needs what OpenShift's installer writes
  openshift.image: *installer

# Keys that need not change anything in a running cluster: everywhere, or in the listed clusters.
local:
  protect: true
  acknowledge: true
  recipients: true
  # Nothing refers to it, which `check` says.
  secrets.values: true
  maxUnavailable: true
  # How Keelwright itself connects.
  internal: true
  credentials: true
  endpoint: true
  fingerprint: true
  existing.host: true
  existing.hostKey: true
  existing.port: true
  existing.user: true
  ssh.port: true
  sshPort: [existing_k3s]
  identityFile: true
  knownHostsFile: true
  reachAt: true
  # Where new addresses may lie, and where later downloads come from.
  reserved: true
  extra[].gateway: true
  network.cidr: [azure_kubeadm, existing_k3s]
  downloadUrl: true
  packageRepository: true
  # They group nodes in exports, or matter to nodes that these clusters lack.
  pools[].tags: [hetzner_k3s, hetzner_autoscaled, azure_kubeadm, existing_k3s]
  nodes[].tags: [hetzner_k3s, azure_kubeadm, existing_k3s]
  nvidiaBranch: true
  workerPatches: [hetzner_talos]
  # A pool of named nodes has nothing that is named after it.
  pools[].name: [proxmox_talos, proxmox_kubeadm, existing_k3s]
  # They describe machines that someone else has set up. The simulated ones fit any description.
  bridge: &described [existing_k3s]
  vlan: *described
  network.gateway: *described
  location: *described
  architecture: *described
  interface: *described
  mac: *described
  device: *described
  # The edit says what is so already.
  schedulable: [hetzner_talos, hetzner_autoscaled]
  open: [azure_kubeadm, hetzner_talos, hetzner_autoscaled]
  cloudController: [existing_k3s]
  addons.storage: [existing_k3s]
  api.private: [proxmox_talos, proxmox_kubeadm, existing_k3s]
  publicIp: [proxmox_talos, proxmox_kubeadm, existing_k3s]

# Edits whose reverse is refused.
one-way:
  version: true
  kubernetes: true
  size: true
  pods: true

# Edits that the simulated machines cannot follow: they know Talos's images only by the factory's URLs.
planned-only:
  machine.image: [proxmox_talos]
