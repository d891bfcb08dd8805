# Patches on which Keelwright must agree with `talosctl machineconfig patch`. Each case is a list,
# applied in order to a control plane. `versions` narrows a case to some shapes.
accepted:
  scalars and maps:
    patches:
      - "machine: {install: {disk: /dev/vda, wipe: true}, sysctls: {vm.swappiness: '1'}}"
      - "machine: {sysctls: {vm.swappiness: '2', fs.file-max: '9'}, features: {kubePrism: {port: 7446}}}"
  zero values:
    patches:
      - "machine: {token: '', certSANs: [], kubelet: null, features: {kubePrism: {port: 0}}, nodeLabels: {tier: ''}}"
  false overwrites:
    patches:
      - "{machine: {features: {hostDNS: {forwardKubeDNSToHost: false}}}, cluster: {discovery: {enabled: false}}}"
  lists append with duplicates:
    patches:
      - "machine: {certSANs: [localhost, a.example.com], kernel: {modules: [{name: nvme_tcp}]}}"
      - "machine: {kernel: {modules: [{name: nvme_tcp, parameters: [a=1]}]}}"
  replaced values:
    patches:
      - |
        cluster:
          network: {podSubnets: [10.64.0.0/16], serviceSubnets: [10.65.0.0/16]}
          apiServer:
            auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}
  admission plugins by name:
    patches:
      - |
        cluster:
          apiServer:
            admissionControl:
              - name: PodSecurity
                configuration: {defaults: {enforce: privileged, warn: ""}, exemptions: {namespaces: [csi]}}
              - name: EventRateLimit
                configuration: {kind: Configuration}
  interfaces and vlans by key:
    versions: [v1.11.6]
    patches:
      - "machine: {network: {interfaces: [{interface: eth7, vlans: [{vlanId: 7, mtu: 1400}]}, {deviceSelector: {driver: igb}, mtu: 1300}]}}"
      - "machine: {network: {interfaces: [{interface: eth7, vlans: [{vlanId: 7, dhcp: true}, {vlanId: 8}]}, {deviceSelector: {driver: igb}, dhcp: true}]}}"
      - "machine: {network: {interfaces: [{deviceSelector: {driver: e1000}, ignore: true}]}}"
  half a key pair:
    patches:
      - "cluster: {aggregatorCA: {key: a2V5}}"
  free-form content:
    patches:
      - "machine: {kubelet: {extraConfig: {maxPods: 200, featureGates: {A: true}, clusterDNS: [a]}}}"
      - "machine: {kubelet: {extraConfig: {maxPods: 0, featureGates: {A: false, B: true}, clusterDNS: [b], other: 0}}}"
  unquoted text:
    patches:
      - |
        machine:
          env: {VERSION: 1.30, UMASK: 0022, DEBUG: true, ANSWER: no, EMPTY: }
          sysctls: {vm.nr_hugepages: 1024, kernel.mask: 0x10}
          files:
            - {path: /var/a, op: create, permissions: 0644, content: "a\n\tb\n"}
            - {path: /var/b, op: create, permissions: 0o600, content: "  indented\n\n"}
  anchors:
    patches:
      - |
        cluster:
          scheduler: {extraArgs: &arguments {bind-address: 0.0.0.0, v: 2}}
          controllerManager: {extraArgs: *arguments}
  deleted fields and entries:
    patches:
      - |
        machine:
          time: {$patch: delete}
          nodeLabels:
            node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}
            rack: b
        cluster:
          apiServer:
            admissionControl: {$patch: delete}
  a deleted item:
    patches:
      - "cluster: {apiServer: {admissionControl: [{name: PodSecurity, $patch: delete}, {name: Other, configuration: {a: b}}]}}"
  extra documents:
    patches:
      - |
        machine: {env: {A: b}}
        ---
        {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: nut, environment: [A=1], configFiles: [{mountPath: /a, content: one}]}
        ---
        {apiVersion: v1alpha1, kind: NetworkRuleConfig, name: api, portSelector: {ports: [1], protocol: tcp}, ingress: [{subnet: 10.0.0.0/8}]}
        ---
      - |
        {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: nut, environment: [B=2], configFiles: [{mountPath: /a, content: two}, {mountPath: /b, content: b}]}
        ---
        {apiVersion: v1alpha1, kind: NetworkRuleConfig, name: api, portSelector: {ports: [2]}, ingress: [{subnet: 172.16.0.0/12}]}
  generated documents:
    versions: [v1.12.6]
    patches:
      - |
        {apiVersion: v1alpha1, kind: LinkConfig, name: net0, mtu: 9000, addresses: [{address: 10.9.0.1/24}]}
        ---
        {apiVersion: v1alpha1, kind: HostnameConfig, hostname: c.example.com}
        ---
        {apiVersion: v1alpha1, kind: Layer2VIPConfig, name: 192.168.10.20, $patch: delete}
  RFC 6902:
    versions: [v1.11.6]
    patches:
      - |
        - {op: add, path: /machine/certSANs/0, value: first.example.com}
        - {op: add, path: /machine/certSANs/-, value: last.example.com}
        - {op: replace, path: /machine/install/disk, value: /dev/vda}
        - {op: remove, path: /cluster/apiServer/admissionControl}
        - {op: remove, path: /machine/nodeLabels/node.kubernetes.io~1exclude-from-external-load-balancers}
        - {op: copy, from: /machine/nodeLabels, path: /machine/nodeAnnotations}
      - '[{"op": "add", "path": "/machine/sysctls", "value": {"vm.nr_hugepages": 1024}}]'
      - "machine: {sysctls: {vm.swappiness: '1'}}"

refused:
  a missing entry: "machine: {nodeLabels: {absent: {$patch: delete}}}"
  a missing parent: "machine: {time: {servers: {$patch: delete}}}"
  a missing item: "cluster: {apiServer: {admissionControl: [{name: Absent, $patch: delete}]}}"
  inside an item: "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {$patch: delete}}]}}"
  replace: "machine: {install: {$patch: replace}}"
  the main document: "$patch: delete"
  a misspelt key: "machine: {kubelt: {image: a}}"
  an unknown kind: "{apiVersion: v1alpha1, kind: Deployment}"
  no apiVersion: "{kind: VolumeConfig, name: EPHEMERAL}"
  a document twice: "machine: {env: {A: b}}\n---\nmachine: {env: {B: c}}"
  another type: "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {defaults: none}}]}}"
  a failed operation: "[{op: remove, path: /machine/time/servers}]"
