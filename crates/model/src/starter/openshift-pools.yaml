dns:
  publicZone: {name: example.com, resourceGroup: dns} # The installer's base domain.

access:
  allow: [203.0.113.0/24] # Who may reach SSH and the APIs: replace with your own addresses.

pools:
  - name: master
    role: controlPlane
    count: 3
    machine: {type: Standard_D8s_v5, zones: [1, 2, 3], disk: 1024GiB, diskType: Premium_LRS}

  - name: worker
    count: 3
    machine: {type: Standard_D4s_v5, zones: [1, 2, 3], disk: 128GiB}
