access:
  allow: [203.0.113.0/24] # Who may reach SSH and the APIs: replace with your own addresses.

pools:
  - name: control
    role: controlPlane
    count: 1 # To survive a failure, use 3.
    machine: {type: Standard_D2s_v5}

  - name: worker
    count: 2
    machine: {type: Standard_D2s_v5}
