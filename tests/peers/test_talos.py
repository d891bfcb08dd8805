"""Real talosctl, and talhelper's schema, judge what is rendered for Talos."""

import json
import subprocess
import time
from pathlib import Path

import jsonschema
import pytest
import yaml

from conftest import ROOT, run

CASES = yaml.safe_load((Path(__file__).parent / "talos_patches.yaml").read_text())
KUBERNETES = "v1.33.6"
SHAPES = ["v1.11.6", "v1.12.6"]
STOCK = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"

HETZNER = """
version: 1
name: cloud
provider: {hetzner: {location: fsn1}}
distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3, kernelArgs: [console=ttyS0]}}
access: {allow: [203.0.113.0/24], bastion: {dedicated: {machine: {type: cx23}}}}
registryMirrors: {docker.io: ["https://harbor.example.com/v2/hub", "http://10.0.0.9:5000"]}
pools:
  - {name: control, role: controlPlane, count: 3, machine: {type: cx23}, loadBalancer: {}}
  - name: private
    count: 1
    publicIp: false
    machine: {type: cax21}
    labels: {tier: db, node-role.kubernetes.io/db: ""}
    taints: ["db=only:NoSchedule", "fresh:NoExecute"]
    volumes: [{name: data, size: 20GiB, format: ext4}]
"""

EXISTING = """
version: 1
name: rack
provider: {existing: {}}
distribution: {talos: {version: v1.12.6, kubernetes: v1.34.3, secureBoot: true}}
network:
  cidr: [192.168.10.0/24, "fd00:10::/64"]
  gateway: [192.168.10.1, "fd00:10::1"]
  extra: [{name: storage, cidr: 10.20.0.0/24, vlan: 20, mtu: 9000}]
api: {vip: 192.168.10.20}
addons: {cni: cilium}
pools:
  - name: control
    role: controlPlane
    talos: {installDisk: /dev/nvme0n1}
    nodes:
      - {name: a, addresses: [192.168.10.5, "fd00:10::5", 10.20.0.5], mac: "52:54:00:00:00:01"}
      - name: b
        addresses: [192.168.10.6, "fd00:10::6"]
        interface: eno1
        talos: {installDiskSelector: {size: "<= 1TB"}}
      - {name: c, addresses: [192.168.10.7, "fd00:10::7"], interface: eno1}
  - name: disks
    tags: [storage, gpu]
    talos: {installDiskSelector: {serial: S4EV}}
    nodes:
      - name: d
        addresses: [192.168.10.8, "fd00:10::8"]
        talos: {platform: nocloud}
        volumes:
          - {name: one, size: 1TiB, device: /dev/disk/by-id/wwn-0x5000}
          - {name: two, size: 1TiB, device: /dev/nvme1n1}
          - {name: three, size: 1TiB, device: /dev/disk/azure/scsi1/lun0}
"""

CLUSTERS = {
    "proxmox": (ROOT / "examples/proxmox-talos.yaml").read_text(),
    "azure": (ROOT / "examples/azure-talos-multiregion.yaml").read_text(),
    "hetzner": HETZNER,
    "existing": EXISTING,
}


def lab(version):
    """A cluster with a control plane `c` and a worker `w`."""
    control = [{"name": "c", "addresses": ["192.168.10.5"], "labels": {"tier": "one"}}]
    return {
        "version": 1,
        "name": "lab",
        "provider": yaml.safe_load(CLUSTERS["proxmox"])["provider"],
        "distribution": {"talos": {"version": version, "kubernetes": KUBERNETES}},
        "network": {"cidr": "192.168.10.0/24", "gateway": "192.168.10.1", "clusterDomain": "lab.local"},
        "api": {"vip": "192.168.10.20", "host": "k8s.example.com"},
        "registryMirrors": {"docker.io": ["http://192.168.10.4:5000"]},
        "pools": [
            {"name": "control", "role": "controlPlane", "nodes": control},
            {"name": "work", "nodes": [{"name": "w", "addresses": ["192.168.10.6"]}]},
        ],
    }


def documents(text):
    """A configuration's documents by kind and name; the main one is under `main`."""
    found = [document for document in yaml.safe_load_all(text) if document]
    return {" ".join(filter(None, [it.get("kind", "main"), it.get("name")])): it for it in found}


def differences(ours, theirs, path=""):
    """Our value (None if we have none) at each outermost place where the two differ."""
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return {} if ours == theirs else {path: ours}
    found = {}
    for key in ours.keys() | theirs.keys():
        found |= differences(ours.get(key), theirs.get(key), f"{path}/{key}" if path else key)
    return found


def config(rendered, node):
    return rendered / "nodes" / node / "machineconfig.yaml"


@pytest.fixture(scope="module")
def talosctl(tool, tmp_path_factory):
    home = {"HOME": str(tmp_path_factory.mktemp("home"))}
    return lambda *arguments, **options: run(tool("talosctl"), *arguments, env=home, **options)


@pytest.fixture(scope="module")
def rendered(project):
    made = {}

    def render(cluster, version):
        if (cluster, version) not in made:
            file = yaml.safe_load(CLUSTERS[cluster])
            file["distribution"]["talos"] |= {"version": version, "kubernetes": KUBERNETES}
            made[cluster, version] = project(yaml.safe_dump(file)).render()
        return made[cluster, version]

    return render


@pytest.mark.parametrize("version", ["v1.10.9", "v1.12.6", "v1.13.9", "v1.14.2"])
@pytest.mark.parametrize("cluster", CLUSTERS)
def test_every_node_is_valid(talosctl, rendered, cluster, version):
    configs = list(rendered(cluster, version).glob("nodes/*/machineconfig.yaml"))
    assert len(configs) >= 4
    for path in configs:
        # Metal mode checks all that cloud mode does, and the installation too.
        talosctl("validate", "--strict", "--mode", "metal", "--config", path)


def test_nodes_are_valid_while_two_authorities_are_trusted(talosctl, project):
    cluster = project(HETZNER.replace("count: 3", "count: 1"))
    cluster.run("apply", "--sandbox", "--yes")
    command = [cluster.binary, "rotate", "ca", "--sandbox", "--sandbox-delay", "200ms", "--yes"]
    with subprocess.Popen(command, cwd=cluster.folder, env=cluster.environment) as rotation:
        while rotation.poll() is None and "phase:" not in cluster.sandbox_file("cluster.secrets.yaml").read_text():
            time.sleep(0.01)
        rotation.kill()
    cluster.run("render", "--sandbox", "--dir", "rendered")
    configs = list(cluster.folder.glob("rendered/nodes/*/machineconfig.yaml"))
    assert len(configs) == 2
    for path in configs:
        main = documents(path.read_text())["main"]
        assert len(main["machine"]["acceptedCAs"]) == 1
        talosctl("validate", "--strict", "--mode", "cloud", "--config", path)


def intended_differences(version, node, address, mac):
    """What Keelwright writes where it departs from `talosctl gen config`."""
    is_control_plane = node == "c"
    filter_ = ["192.168.10.0/24"]
    # The factory's installer keeps the node's extensions; the kubelet takes the planned address.
    intended = {
        "main/machine/install/image": f"factory.talos.dev/nocloud-installer/{STOCK}:{version}",
        "main/machine/kubelet/nodeIP": {"validSubnets": filter_},
    }
    if is_control_plane:
        # Every endpoint is in both certificates; etcd takes the planned address; the node's label.
        sans = ["k8s.example.com", "192.168.10.20", "192.168.10.5", "localhost", "127.0.0.1"]
        intended["main/machine/certSANs"] = intended["main/cluster/apiServer/certSANs"] = sans
        intended["main/cluster/etcd/advertisedSubnets"] = filter_
        intended["main/machine/nodeLabels/tier"] = "one"
    # The node's name, its static address on the link with its MAC address, and the VIP.
    if version < "v1.12":
        interface = {
            "deviceSelector": {"hardwareAddr": mac, "physical": True},
            "addresses": [address],
            "routes": [{"network": "0.0.0.0/0", "gateway": "192.168.10.1"}],
        }
        vip = {"vip": {"ip": "192.168.10.20"}} if is_control_plane else {}
        return intended | {"main/machine/network/hostname": node, "main/machine/network/interfaces": [interface | vip]}
    extra = [
        {"kind": "LinkAliasConfig", "name": "net0", "selector": {"match": f'mac(link.hardware_addr) == "{mac}"'}},
        {
            "kind": "LinkConfig",
            "name": "net0",
            "up": True,
            "addresses": [{"address": address}],
            "routes": [{"gateway": "192.168.10.1"}],
        },
    ] + [{"kind": "Layer2VIPConfig", "name": "192.168.10.20", "link": "net0"}] * is_control_plane
    intended |= {f"{it['kind']} {it['name']}": {"apiVersion": "v1alpha1"} | it for it in extra}
    return intended | {"HostnameConfig/auto": "off", "HostnameConfig/hostname": node}


@pytest.mark.parametrize("version", ["v1.10.9", *SHAPES])
def test_output_is_that_of_gen_config_but_for_the_intended(talosctl, project, version):
    ours = project(yaml.safe_dump(lab(version))).render()
    talosctl(
        *("gen", "config", "lab", "https://192.168.10.20:6443", "--output", ours / "theirs"),
        *("--with-secrets", ours / "talsecret.yaml", "--talos-version", version),
        *("--kubernetes-version", KUBERNETES, "--dns-domain", "lab.local"),
        *("--registry-mirror", "docker.io=http://192.168.10.4:5000", "--with-docs=false", "--with-examples=false"),
    )
    for node, role, address in [("c", "controlplane", "192.168.10.5/24"), ("w", "worker", "192.168.10.6/24")]:
        seed = yaml.safe_load((ours / "nodes" / node / "network-config").read_text())
        mac = seed["ethernets"]["eth0"]["match"]["macaddress"]
        theirs = documents((ours / "theirs" / f"{role}.yaml").read_text())
        found = differences(documents(config(ours, node).read_text()), theirs)
        assert found == intended_differences(version, node, address, mac)


@pytest.fixture(scope="module")
def patching(project):
    """Renders the control plane of one project per version, with any patches."""
    made = {}

    def render(version, patches):
        if version not in made:
            made[version] = project(yaml.safe_dump(lab(version)))
            config(made[version].render(), "c").rename(made[version].folder / "unpatched.yaml")
        folder, cluster = made[version].folder, lab(version)
        files = [folder / f"patch-{index}.yaml" for index in range(len(patches))]
        for file, patch in zip(files, patches, strict=True):
            file.write_text(patch)
        cluster["distribution"]["talos"]["controlPlanePatches"] = [f"@{file.name}" for file in files]
        made[version].file.write_text(yaml.safe_dump(cluster))
        return made[version], [word for file in files for word in ("--patch", f"@{file}")]

    return render


ACCEPTED = [(name, version) for name, case in CASES["accepted"].items() for version in case.get("versions", SHAPES)]


@pytest.mark.parametrize(("name", "version"), ACCEPTED)
def test_patching_is_that_of_machineconfig_patch(talosctl, patching, name, version):
    made, arguments = patching(version, CASES["accepted"][name]["patches"])
    unpatched = made.folder / "unpatched.yaml"

    def as_talos_reads(path, *patches):
        # A last patch that changes nothing makes talosctl write both sides from its own types.
        return documents(talosctl("machineconfig", "patch", path, *patches, "--patch", "debug: false").stdout)

    theirs = as_talos_reads(unpatched, *arguments)
    assert differences(as_talos_reads(config(made.render(), "c")), theirs) == {}
    assert (theirs == as_talos_reads(unpatched)) == (name == "zero values")


@pytest.mark.parametrize("name", CASES["refused"])
def test_what_talosctl_refuses_check_refuses(talosctl, patching, name):
    made, arguments = patching("v1.11.6", [CASES["refused"][name]])
    assert talosctl("machineconfig", "patch", made.folder / "unpatched.yaml", *arguments, check=False).returncode != 0
    checked = made.run("check", check=False)
    assert checked.returncode == 1
    assert "patch-0.yaml" in checked.stderr + checked.stdout


@pytest.mark.parametrize(
    "patch",
    [
        "machine: {network: {hostname: c.example.com, nameservers: [9.9.9.9]}}",
        "machine: {network: {disableSearchDomain: true}, features: {stableHostname: true}}",
        "machine: {install: {extraKernelArgs: [quiet]}}",
        "[{op: add, path: /machine/network/nameservers, value: [9.9.9.9]}]",
    ],
)
def test_patches_for_the_older_shape_stay_valid(talosctl, patching, patch):
    made, _ = patching("v1.12.6", [patch])
    talosctl("validate", "--strict", "--mode", "metal", "--config", config(made.render(), "c"))


def test_talosctl_reads_the_secrets_and_the_talosconfig(talosctl, rendered, tmp_path):
    ours = rendered("existing", "v1.12.6")
    talosctl("gen", "secrets", "--from-controlplane-config", config(ours, "a"), "--output-file", tmp_path / "bundle")
    assert yaml.safe_load((tmp_path / "bundle").read_text()) == yaml.safe_load((ours / "talsecret.yaml").read_text())

    info = json.loads(talosctl("config", "info", "--talosconfig", ours / "talosconfig", "--output", "json").stdout)
    assert (info["context"], info["roles"]) == ("rack", ["os:admin"])
    assert info["endpoints"] == ["192.168.10.5", "192.168.10.6", "192.168.10.7"]


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_talconfig_fits_the_schema_of_talhelper(contracts, rendered, cluster):
    ours = rendered(cluster, "v1.12.6")
    talconfig = yaml.safe_load((ours / "talconfig.yaml").read_text())
    jsonschema.validate(talconfig, json.loads((contracts / "talconfig.schema.json").read_text()))
    nodes = sorted(path.parent.name for path in ours.glob("nodes/*/machineconfig.yaml"))
    assert sorted(node["hostname"] for node in talconfig["nodes"]) == nodes
