"""Whatever `check` accepts, real kubeadm and talosctl must accept too.

Each case is a cluster file drawn from its number. KEELWRIGHT_CASES is how many each distribution gets.
"""

import ipaddress
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from conftest import run

CASES = int(os.environ.get("KEELWRIGHT_CASES", "180"))
PATCHES = yaml.safe_load((Path(__file__).parent / "generated_patches.yaml").read_text())
PROVIDERS = {
    "hetzner": ({"location": "fsn1"}, "cx23"),
    "azure": ({"subscription": "00000000-0000-0000-0000-000000000000", "location": "westus2"}, "Standard_D2s_v5"),
    "proxmox": ({"endpoint": "https://pve1.example.com:8006", "location": "pve1"}, None),
    "existing": ({}, None),
}
HOSTS = ["k8s.example.com", "K8S.Example.com", "api", "1.example.com", "a.b.1", "203.0.113.9", "2001:db8::9"]
LONG_DOMAIN = ".".join(["a" * 61] * 4)
LABELS = {
    "tier": "db",
    "example.com/On": "true",
    "version": "1.30",
    "a" * 63: "b" * 63,
    "node-role.kubernetes.io/db": "",
    "kubernetes.io/hostname": "other",
    "topology.kubernetes.io/zone": "no",
    "0": "0x10",
}
TAINTS = [
    "db=1:NoSchedule",
    "db:NoExecute",
    "a.b/c=true:PreferNoSchedule",
    "node-role.kubernetes.io/control-plane:NoSchedule",
]
ARGUMENTS = {"v": "2", "profiling": "false", "feature-gates": "A=true,B=false", "bind-address": "::", "vmodule": ""}
AUDIT = {
    "apiServerArgs": {"audit-policy-file": "/etc/audit/policy.yaml", "audit-log-path": "/var/log/audit/api.log"},
    "files": [{"path": "/etc/audit/policy.yaml", "content": "rules: []"}],
    "volumes": [{"path": "/var/log/audit"}],
}
WALLS = {
    "proxy": [{"url": "http://proxy.example.com:3128", "except": [".example.org", "10.9.0.0/16"]}],
    "registryAuth": [{host: {"username": "deploy", "password": 'a"b: #c'}} for host in ("docker.io", "a.example:5000")],
    "trustedAuthorities": ["/etc/ssl/certs/ISRG_Root_X1.pem"],
}
SELECTORS = [
    *({"size": size} for size in ["<= 1TB", "4GB", ">= 1.5 TiB", "== 100", "big", "=> 1TB", "1TB-2TB", "10 GBs"]),
    *({"type": kind} for kind in ["ssd", "nvme", "hdd", "sd", "SSD", "disk"]),
    {"model": "WDC*", "serial": "0123"},
    {"name": "sda"},
    {"busPath": "/pci0000:00/*", "wwid": "naa.5", "uuid": "1", "modalias": "scsi:t-0x00"},
]


class Draw(random.Random):
    """The choices of one case."""

    def maybe(self, chance, **keys):
        """Each key with that chance, and one of its values."""
        return {key: self.choice(values) for key, values in keys.items() if self.random() < chance}

    def some(self, values):
        picked = self.sample(list(values), self.randint(1, 3))
        return {key: values[key] for key in picked} if isinstance(values, dict) else picked

    def ranges(self, families, ipv4, ipv6):
        sized = [f"{start}/{self.choice(lengths)}" for start, lengths in (ipv4, ipv6)]
        return [sized[family] for family in families]


def network(draw, provider):
    is_flat = provider in ("proxmox", "existing")
    families = draw.choice([[0], [0], [0, 1], [1, 0], [1]]) if is_flat else [0]
    found = {"cidr": draw.ranges(families, ("192.168.0.0", [16, 20, 22]), ("fd00:1::", [48, 64, 112]))}
    if is_flat:
        found["gateway"] = [["192.168.0.1", "fd00:1::1"][family] for family in families]
        found |= draw.maybe(0.2, vlan=[1, 4094], mtu=[576, 1280, 9000, 65520])
        found |= draw.maybe(0.2, extra=[[{"name": "store", "cidr": "172.20.0.0/24", "vlan": 20, "mtu": 9000}]])
    if draw.random() < 0.1:
        families = draw.choice([[0], [0, 1], [1]])
    pods = draw.ranges(families, ("12.0.0.0", [7, 8, 12, 16, 20, 22]), ("fd00:2::", [47, 48, 52, 56, 60, 62]))
    services = draw.ranges(
        families, ("10.64.0.0", [11, 12, 16, 24, 28, 29]), ("fd00:3::", [64, 107, 108, 112, 124, 125])
    )
    found |= draw.maybe(0.4, pods=[pods], services=[services])
    if "services" in found:
        offset = draw.choice([2, 10, 14])
        found |= draw.maybe(
            0.3, clusterDns=[[str(ipaddress.ip_network(it).network_address + offset) for it in services]]
        )
    domains = ["lab.local", "k8s", "1.2", "xn--bcher-kva.example", LONG_DOMAIN]
    return found | draw.maybe(0.3, clusterDomain=domains, nameservers=[["9.9.9.9"], ["2620:fe::fe", "9.9.9.9"]])


def kubeadm(draw):
    # Each kubeadm knows its own minor release and the one before.
    found = {"version": draw.choice(["v1.34.3", "v1.34.0", "1.33.4", "v1.34.0-rc.1"])}
    masks = [
        {f"node-cidr-mask-size{family}": size}
        for family, sizes in [
            ("", ["23", "25", "80", "x"]),
            ("-ipv4", ["22", "28", "33", ""]),
            ("-ipv6", ["60", "73", "120"]),
        ]
        for size in sizes
    ]
    repositories = [
        "mirror.example.com:5000/k8s",
        "mirror.example.com/k8s/",
        "https://mirror.example.com",
        "Example.com/K8s",
        "k8s",
    ]
    found |= draw.maybe(0.25, controllerManagerArgs=masks, imageRepository=repositories)
    arguments = {key: [draw.some(ARGUMENTS)] for key in ("apiServerArgs", "schedulerArgs", "etcdArgs", "kubeletArgs")}
    return found | draw.maybe(0.3, **arguments)


def talos(draw):
    found = {"version": draw.choice(["v1.10.9", "v1.11.6", "v1.12.6", "v1.13.9", "v1.14.2"]), "kubernetes": "v1.33.6"}
    manifests = [["https://example.com/cni.yaml"], ["http://[2001:db8::1]:8080/cni.yaml"]]
    found |= draw.maybe(0.15, kernelArgs=[["console=ttyS0"]], extensions=[["siderolabs/zfs"]], cniManifests=manifests)
    places = ("patches", "controlPlanePatches", "workerPatches")
    return found | draw.maybe(0.3, **{place: [draw.sample(PATCHES, draw.randint(1, 2))] for place in places})


def pool(draw, provider, distribution, role, ranges):
    found = {"name": role.lower(), "role": role}
    found |= draw.maybe(0.4, labels=[draw.some(LABELS)], taints=[draw.some(TAINTS)], tags=[["gpu"], ["fast"]])
    names = [
        draw.choice([f"{role.lower()}-{it}", f"{role[0]}{it}.example.com", str(len(role) * 10 + it)]) for it in range(3)
    ]
    found["nodes"] = [{"name": name} for name in names[: draw.choice([1, 1, 3]) if role == "controlPlane" else 1]]
    if machine := PROVIDERS[provider][1]:
        found["machine"] = {"type": machine}
        found |= draw.maybe(0.4 if role == "controlPlane" else 0, loadBalancer=[{}])
    if provider != "existing":
        found |= draw.maybe(0.2, volumes=[[{"name": name, "size": "20GiB", "format": "xfs"}] for name in ("data", "0")])
    else:
        for index, node in enumerate(found["nodes"]):
            node["addresses"] = [str(ipaddress.ip_network(it)[len(role) * 10 + index]) for it in ranges]
            node |= draw.maybe(0.3, interface=["eno1", "bond0.20"], mac=[f"52:54:00:0A:{len(role):02}:0{index}"])
    if distribution == "kubeadm":
        return found | draw.maybe(0.3, kubeadm=[{"kubeletArgs": draw.some(ARGUMENTS)}])
    if provider == "existing":
        disks = [{"installDisk": "/dev/nvme0n1"}, {"installDiskSelector": draw.choice(SELECTORS)}]
        found["talos"] = draw.choice(disks)
    return found


def cluster(distribution, number):
    draw = Draw(f"{distribution} {number}")
    provider = list(PROVIDERS)[number % len(PROVIDERS)]
    found = {
        "version": 1,
        "name": draw.choice(["lab", "no", "a" * 30]),
        "provider": {provider: PROVIDERS[provider][0]},
        "distribution": {distribution: {"kubeadm": kubeadm, "talos": talos}[distribution](draw)},
        "network": network(draw, provider),
        "api": draw.maybe(
            0.4, host=HOSTS, sans=[draw.some([*HOSTS, "*.example.com", "*.Example.com", "*.10.0.0.1", LONG_DOMAIN])]
        ),
    }
    found["pools"] = [
        pool(draw, provider, distribution, role, found["network"]["cidr"]) for role in ("controlPlane", "worker")
    ]
    if "extra" in found["network"] and provider == "proxmox":
        found["pools"][1]["networks"] = ["store"]
    if PROVIDERS[provider][1]:
        found["access"] = {
            "allow": ["203.0.113.0/24"],
            "bastion": {"dedicated": {"machine": {"type": PROVIDERS[provider][1]}}},
        }
    else:
        found["api"] |= draw.maybe(0.5, vip=[str(ipaddress.ip_network(found["network"]["cidr"][0])[20])])
    if provider == "azure":
        found |= draw.maybe(0.3, dns=[{"privateZone": "lab.internal"}])
    mirrors = [
        {"docker.io": ["http://192.168.0.4:5000"]},
        {"*": ["https://example.com/v2/all"], "a.example:5000": ["https://b"]},
    ]
    found |= draw.maybe(0.25, addons=[{"cni": "cilium"}, {"cni": "none"}], registryMirrors=mirrors)
    found["api"] |= draw.maybe(0.2, oidc=[{"issuer": "https://id.example.com", "clientId": "kube"}])
    if distribution == "kubeadm" and draw.random() < 0.2:
        found["distribution"]["kubeadm"] |= AUDIT
    return found | draw.maybe(0.3, **WALLS)


JUDGES = {
    "kubeadm": ("kubeadm*.yaml", ["kubeadm", "config", "validate", "--config"]),
    "talos": ("machineconfig.yaml", ["talosctl", "validate", "--config"]),
}


@pytest.mark.parametrize("distribution", JUDGES)
def test_what_check_accepts_is_valid(project, tool, distribution):
    pattern, (judge, *arguments) = JUDGES[distribution]

    def refusals(made):
        """What the judge says against a project's files, or None if `check` has refused it."""
        checked = made.run("check", check=False)
        if checked.returncode != 0:
            assert checked.returncode == 1, checked.stderr
            return None
        written = made.run("render", "--dir", "rendered", check=False)
        if written.returncode != 0:
            return [f"{made.file}: {written.stderr}"]
        rendered, source = made.folder / "rendered", json.loads(made.file.read_text())
        # Only on metal does Talos install itself, and look at how.
        mode = ["--mode", "metal" if "existing" in source["provider"] else "cloud"] * (judge == "talosctl")
        # The founder, a control plane that joins, and a worker.
        nodes = [node["name"] for it in source["pools"] for node in it["nodes"][:2]]
        files = [file for node in nodes for file in (rendered / "nodes" / node).glob(pattern)]
        assert len(files) >= len(nodes)
        verdicts = {it: run(tool(judge), *arguments, it, *mode, check=False, env=made.environment) for it in files}
        return [f"{file}: {it.stderr}" for file, it in verdicts.items() if it.returncode != 0]

    projects = [project(json.dumps(cluster(distribution, number), indent=1)) for number in range(CASES)]
    with ThreadPoolExecutor(2) as workers:
        judged = [it for it in workers.map(refusals, projects) if it is not None]
    print(f"{len(judged)} of {CASES} passed `check` and were judged")
    assert not any(judged), "\n".join(it[0] for it in judged if it)
    # A `check` that refused nearly everything would leave nothing to judge.
    assert len(judged) >= CASES // 3
