version: 1
name: shop
acknowledge: [even-control-planes]
provider: {hetzner: {location: nbg1, routerType: cx33}}
distribution:
  k3s:
    version: v1.34.10+k3s1
    downloadUrl: https://mirror.example.com/k3s
    options: {kubelet-arg: [max-pods=200]}
    serverOptions: {flannel-backend: wireguard-native, kube-apiserver-arg: [v=2, event-ttl=2h]}
    agentOptions: {snapshotter: native}
network: {clusterDomain: shop.local, clusterDns: 10.43.0.53, reserved: [10.0.200.0/24], nameservers: [192.0.2.53]}
api:
  host: api.example.com
  sans: [other.example.com]
  oidc: {issuer: https://id.example.com/realm, clientId: kubernetes, usernameClaim: email, groupsClaim: groups}
access:
  allow: [203.0.113.0/24]
  sshKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAIuRjNFRcB1n4VcOcWDMHA8lD75rkkUmIzUu6BoMekA laptop]
  bastion:
    existing: {name: jump, host: jump.example.com, user: admin, port: 2222, identityFile: keys/jump, knownHostsFile: keys/hosts}
os:
  image: debian-13
  user: keel
  timezone: Europe/Berlin
  locale: en_US.UTF-8
  packages: [curl]
  commands: [uptime]
  timeServers: [ntp.example.com]
  files: [{path: /etc/motd, content: hello, mode: "0644"}]
  sysctls: {vm.swappiness: "1", kernel.core_pattern: core, net.ipv4.ip_local_port_range: 1024 65000}
registryMirrors: {docker.io: [https://mirror.example.com/hub]}
addons:
  charts:
    - {name: web, repository: https://charts.example.com/all, chart: nginx, version: 1.2.3, namespace: front, namespaceLabels: {team: web}, values: {banner: hello}}
  manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {banner: hello}}]
secrets:
  values: {a: {env: PASSWORD}, b: {file: password.txt}, c: {sops: all.sops.yaml, key: db.password}}
pools:
  - name: control
    role: controlPlane
    count: 1
    maxUnavailable: 1
    location: [fsn1]
    machine: {type: cx23}
    labels: {example.com/tier: web}
    taints: ["example.com/only=web:PreferNoSchedule"]
    tags: [edge]
    ports: [80, {port: 5000-5010, protocol: udp, from: 198.51.100.0/24}]
    loadBalancer: {type: lb11, ports: [443], healthCheck: {path: /healthz}}
    volumes: [{name: data, size: 10GiB, format: xfs, mount: /srv/data}]
    k3s: {options: {pause-image: registry.example.com/pause}}
proxy: {url: "http://proxy.example.com:3128", except: [example.org]}
backups:
  schedule: "0 3 * * *"
  keep: 7
  image: registry.example.com/rclone:1
  s3: {endpoint: "https://s3.example.com", bucket: backups, region: eu-central, accessKey: id, secretKey: word}
registryAuth: {ghcr.io: {username: deploy, password: word}}
