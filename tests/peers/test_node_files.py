"""cloud-init, kubeadm, kubectl, OpenSSH and OpenSSL read what `render` writes."""

import base64
import hashlib
import json
import os

import pytest
import yaml

from conftest import run

HETZNER = """
version: 1
name: shop
provider: {hetzner: {location: nbg1}}
distribution: {%s}
network: {clusterDomain: shop.local, services: 10.96.0.0/16, clusterDns: 10.96.0.53}
api: {host: k8s.example.com}
access: {allow: [203.0.113.0/24], bastion: {dedicated: {machine: {type: cx23}}}}
os: {user: ops, sshPort: 2222, timezone: Europe/Berlin, locale: en_US.UTF-8, packages: [htop], commands: ['echo "a: b"']}
pools:
  - {name: control, role: controlPlane, count: 3, machine: {type: cx23}, loadBalancer: {}}
  - name: store
    count: 1
    machine: {type: cx33}
    publicIp: false
    taints: ["example.com/storage=true:NoSchedule"]
    volumes: [{name: data, size: 50GiB, format: xfs}]
"""
PROXMOX = """
version: 1
name: lab
provider: {proxmox: {endpoint: "https://pve1.example.com:8006", location: pve1}}
distribution: {%s}
network:
  cidr: [192.168.10.0/24, "fd00:10::/64"]
  gateway: [192.168.10.1, "fd00:10::1"]
  pods: [10.244.0.0/16, "fd40::/56"]
  services: [10.96.0.0/16, "fd50::/112"]
  extra: [{name: replication, cidr: 10.20.0.0/24, bridge: vmbr1, mtu: 9000}]
api: {vip: 192.168.10.20}
pools:
  - {name: control, role: controlPlane, count: 3}
  - {name: worker, count: 1, networks: [replication]}
"""
K3S = "k3s: {version: v1.34.10+k3s1}"
KUBEADM = """kubeadm: {version: v1.34.3, imageRepository: mirror.example.com/k8s, apiServerArgs: {audit-log-maxage: '30'},
  etcdArgs: {quota-backend-bytes: '8589934592'}, kubeletArgs: {max-pods: '200'}}"""


def found(folder, pattern):
    files = sorted(folder.glob(pattern))
    assert files, f"nothing matches {pattern}"
    return files


@pytest.mark.parametrize(
    "source", ["hetzner-k3s", "azure-kubeadm", HETZNER % K3S, PROXMOX % K3S], ids=["k3s", "azure", "nat", "proxmox"]
)
def test_cloud_init_accepts_all_user_data(project, tool, source):
    for file in found(project(source).render(), "nodes/*/user-data"):
        judged = run(tool("cloud-init"), "schema", "--config-file", file)
        assert "deprecat" not in (judged.stdout + judged.stderr).lower()


@pytest.mark.parametrize("distribution", [{"k3s": {"version": "v1.36.1+k3s1"}}, {"kubeadm": {"version": "v1.36.1"}}])
def test_cloud_init_accepts_an_autoscaled_pools_user_data(project, tool, distribution):
    file = yaml.safe_load(HETZNER % K3S) | {"distribution": distribution}
    file["pools"].append({"name": "burst", "autoscale": {"max": 3}, "machine": {"type": "cx23"}, "publicIp": False})
    user_data = project(json.dumps(file, indent=1)).render() / "pools/burst/user-data"
    judged = run(tool("cloud-init"), "schema", "--config-file", user_data)
    assert "deprecat" not in (judged.stdout + judged.stderr).lower()


def test_cloud_init_accepts_user_data_that_mounts_a_volume(project, tool):
    made = project(HETZNER % K3S)
    made.run("addresses")
    lock = made.folder / "cluster.lock"
    observed = {"observed": {"machines": {"shop-store-01": {"volumes": {"data": "/dev/disk/by-id/x"}}}}}
    lock.write_text(json.dumps(yaml.safe_load(lock.read_text()) | observed))
    file = made.render() / "nodes/shop-store-01/user-data"
    assert "mkfs.xfs /dev/disk/by-id/x" in file.read_text()
    run(tool("cloud-init"), "schema", "--config-file", file)


def test_cloud_init_refuses_broken_user_data(project, tool):
    file = project("hetzner-k3s").render() / "nodes/shop-bastion/user-data"
    file.write_text(file.read_text().replace("disable_root: true", "disable_root: [1]"))
    assert run(tool("cloud-init"), "schema", "--config-file", file, check=False).returncode != 0


def test_cloud_init_turns_the_network_config_into_static_addresses(project, tool, tmp_path):
    made = project(PROXMOX % K3S)
    config = made.render() / "nodes/lab-worker-01/network-config"
    convert = ["devel", "net-convert", "--kind", "yaml", "--distro", "debian", "--output-kind", "eni"]
    run(tool("cloud-init"), *convert, "--network-data", config, "--directory", tmp_path)
    interfaces = "".join(file.read_text() for file in found(tmp_path, "etc/network/interfaces.d/*"))
    worker = next(node for node in made.json("addresses")["nodes"] if node["name"] == "lab-worker-01")
    assert len(worker["addresses"]) == 3
    assert all(f"address {address}/" in interfaces for address in worker["addresses"])
    assert "default gw 192.168.10.1" in interfaces and "mtu 9000" in interfaces


@pytest.mark.parametrize(
    "source", ["azure-kubeadm", HETZNER % KUBEADM, PROXMOX % KUBEADM], ids=["azure", "hetzner", "dual-stack"]
)
def test_kubeadm_accepts_every_node(project, tool, source):
    made = project(source)
    rendered = made.render()
    assert len(found(rendered, "nodes/*/kubeadm.yaml")) == len(made.json("addresses")["nodes"])
    for file in found(rendered, "nodes/*/kubeadm*.yaml"):
        run(tool("kubeadm"), "config", "validate", "--config", file)


def test_kubeadm_signs_every_endpoint_with_our_authority(project, tool):
    rendered = project(HETZNER % KUBEADM).render()
    pki, config = rendered / "pki", rendered / "nodes/shop-control-01/kubeadm.yaml"
    authority = (pki / "ca.crt").read_text()
    config.write_text(config.read_text().replace("clusterName:", f"certificatesDir: {pki}\nclusterName:"))
    run(tool("kubeadm"), "init", "phase", "certs", "all", "--config", config)
    assert (pki / "ca.crt").read_text() == authority
    public = run("openssl", "x509", "-in", pki / "ca.crt", "-pubkey", "-noout").stdout
    pin = hashlib.sha256(base64.b64decode("".join(public.splitlines()[1:-1]))).hexdigest()
    joining = yaml.safe_load((rendered / "nodes/shop-store-01/kubeadm.yaml").read_text())
    assert joining["discovery"]["bootstrapToken"]["caCertHashes"] == [f"sha256:{pin}"]
    for check in (["-verify_hostname", "k8s.example.com"], ["-verify_ip", "10.0.0.100"], ["-verify_ip", "127.0.0.1"]):
        run("openssl", "verify", "-CAfile", pki / "ca.crt", *check, pki / "apiserver.crt")


@pytest.mark.parametrize(
    ("distribution", "authority"), [(K3S, "client-ca.crt"), (KUBEADM, "ca.crt")], ids=["k3s", "kubeadm"]
)
def test_kubectl_reads_a_kubeconfig_whose_certificate_verifies(project, tool, distribution, authority):
    rendered = project(HETZNER % distribution).render()
    view = run(
        tool("kubectl"), "--kubeconfig", rendered / "kubeconfig", "config", "view", "--minify", "--raw", "-o", "json"
    )
    config = json.loads(view.stdout)
    assert config["clusters"][0]["cluster"]["server"] == "https://k8s.example.com:6443"
    certificate = base64.b64decode(config["users"][0]["user"]["client-certificate-data"]).decode()
    run(
        "openssl",
        "verify",
        "-x509_strict",
        "-purpose",
        "sslclient",
        "-CAfile",
        rendered / "pki" / authority,
        input=certificate,
    )


def test_openssh_reads_the_config_the_key_and_the_known_hosts(project):
    made = project(HETZNER % K3S)
    made.run("render", "--dir", "a folder")
    rendered = made.folder / "a folder"
    # -G prints the settings and connects to nothing.
    shown = run("ssh", "-G", "-F", rendered / "ssh_config", "shop-store-01").stdout
    settings = dict(line.split(" ", 1) for line in shown.splitlines())
    wanted = {
        "hostname": "10.0.1.1",
        "port": "2222",
        "user": "ops",
        "proxyjump": "shop-bastion",
        "stricthostkeychecking": "true",
    }
    assert {key: settings[key] for key in wanted} == wanted
    assert os.path.samefile(settings["userknownhostsfile"], rendered / "known_hosts")

    user_data = yaml.safe_load((rendered / "nodes/shop-store-01/user-data").read_text())
    known = run("ssh-keygen", "-F", settings["hostkeyalias"], "-f", rendered / "known_hosts").stdout
    assert user_data["ssh_keys"]["ed25519_public"] in known
    public = run("ssh-keygen", "-y", "-f", settings["identityfile"]).stdout.split()[1]
    assert public in user_data["users"][0]["ssh_authorized_keys"][0]
