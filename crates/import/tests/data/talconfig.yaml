clusterName: home
talosVersion: ${TALOS} # ${NOT_SET} in a comment
kubernetesVersion: ${KUBERNETES:-v1.34.3}
endpoint: https://10.9.0.10:6443
patches: ['@all.yaml']
controlPlane:
  schematic: {customization: {systemExtensions: {officialExtensions: [siderolabs/i915]}}}
  patches:
    - |
      cluster: {proxy: {disabled: true}}
nodes:
  - hostname: one
    ipAddress: 10.9.3.200
    controlPlane: true
    installDisk: /dev/sda
    nodeTaints: {a: 'b:NoSchedule', c: NoExecute}
    networkInterfaces:
      - interface: bond0
        mtu: ${MTU}
        bond: {mode: 802.3ad, interfaces: [eth0, eth1]}
        addresses: [10.9.0.11/22]
        routes: [{network: 0.0.0.0/0, gateway: 10.9.0.1}]
        vip: {ip: 10.9.0.10}
  - hostname: two
    ipAddress: 10.9.0.12
    installDisk: /dev/sda
    extensionServices: [{name: vpn, environment: ['KEY=${VPN_KEY}']}]
