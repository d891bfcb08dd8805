version: 1
name: shelf
provider: existing
distribution: {talos: {version: v1.11.5, kubernetes: v1.34.3}}
pools:
  - name: control
    role: controlPlane
    talos:
      overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}
      installDiskSelector: {model: Samsung}
      platform: nocloud
    nodes:
      - {name: first, addresses: [192.168.1.11], reachAt: 192.168.1.200, interface: end0, talos: {installDisk: /dev/mmcblk0}}
      - {name: second, addresses: [192.168.1.12], mac: '02:00:5e:10:00:01'}
