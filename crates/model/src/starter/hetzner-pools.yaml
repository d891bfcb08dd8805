access:
  allow: [203.0.113.0/24] # Who may reach SSH and the APIs: replace with your own addresses.

pools:
  - name: control
    role: controlPlane
    count: 1 # To survive a failure, use 3 and add `loadBalancer: {type: lb11}`.
    machine: {type: cx23}

  - name: worker
    count: 2
    machine: {type: cx33}
