"""Every request of a cluster's life passes its cloud's API definition, and bad requests do not."""

import json

import pytest
import yaml

from cloud_contracts import CHECKERS
from conftest import ROOT

K3S = {"k3s": {"version": "v1.34.10+k3s1"}}
TALOS = {"talos": {"version": "v1.12.6", "kubernetes": "v1.34.3"}}
LARGER = {"hetzner": {"type": "cx43"}, "proxmox": {"cores": 6}, "azure": {"type": "Standard_D16s_v5"}}

GROUP = "/subscriptions/s/resourceGroups/g/providers"
SERVER = {"name": "a", "server_type": "cx23", "image": "ubuntu-24.04"}
QEMU = "/api2/json/nodes/pve1/qemu"


def live(cluster, spec):
    """Creates the cluster, changes its last pool and its rules, repairs it and destroys it."""
    (provider,) = spec["provider"]

    def apply():
        cluster.file.write_text(yaml.safe_dump(spec))
        assert cluster.json("apply", "--sandbox", "--yes")["changes"]

    apply()
    pool = spec["pools"][-1]
    if provider != "proxmox":
        spec["access"]["allow"].append("192.0.2.0/24")
    if "openshift" not in spec["distribution"]:
        pool["machine"] |= LARGER[provider]
    if "count" in pool:
        pool["count"] -= 1
    else:
        pool["nodes"].pop(0)
    apply()
    last = cluster.json("addresses")["nodes"][-1]["name"]
    if "openshift" not in spec["distribution"]:
        cluster.run("sandbox", "remove", "machine", last)
        apply()
    assert cluster.json("plan", "--sandbox")["changes"] == []
    cluster.run("destroy", "--sandbox", "--yes", "--delete-volumes")


@pytest.mark.parametrize(
    ("example", "distribution"),
    [
        ("hetzner-k3s", None),
        ("hetzner-k3s", TALOS),
        ("proxmox-talos", None),
        ("proxmox-talos", K3S),
        ("azure-kubeadm", None),
        ("azure-talos-multiregion", None),
        ("azure-openshift", None),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value or ["own"])),
)
def test_every_request_of_a_life_passes(contracts, project, example, distribution):
    spec = yaml.safe_load((ROOT / "examples" / f"{example}.yaml").read_text())
    spec["distribution"] = distribution or spec["distribution"]
    (provider,) = spec["provider"]
    cluster = project(example)
    live(cluster, spec)

    checker = CHECKERS[provider](contracts)
    requests = [request for request in cluster.requests() if request["service"] == provider]
    assert {"GET", "POST" if provider != "azure" else "PUT", "DELETE"} <= {request["method"] for request in requests}
    faults = {
        f"{request['method']} {request['path']}: {fault}" for request in requests for fault in checker.check(request)
    }
    assert not faults, "\n".join(sorted(faults))


def logged(method, path, body=None, **query):
    return {"host": "example", "method": method, "path": path, "query": list(query.items()), "body": body}


@pytest.mark.parametrize(
    ("provider", "bad", "fault"),
    [
        ("hetzner", logged("POST", "/v1/server", SERVER), "no such operation"),
        ("hetzner", logged("POST", "/v1/servers", {"name": "a"}), "'image' is a required"),
        ("hetzner", logged("POST", "/v1/servers", SERVER | {"networks": ["1"]}), "not of type 'integer'"),
        ("hetzner", logged("POST", "/v1/servers", SERVER | {"public_net": {"enable_ip4": False}}), "unknown field"),
        ("hetzner", logged("GET", "/v1/servers", labels="a"), "unknown parameter"),
        ("hetzner", logged("GET", "/v1/servers", status="up"), "is not one of"),
        ("hetzner", logged("GET", "/v1/actions"), "missing parameter id"),
        ("proxmox", logged("PUT", QEMU, {"vmid": "100"}), "no such operation"),
        ("proxmox", logged("POST", QEMU, {"name": "a"}), "missing vmid"),
        ("proxmox", logged("POST", QEMU, {"vmid": "99"}), "out of range"),
        ("proxmox", logged("POST", QEMU, {"vmid": "100", "onboot": "true"}), "not of type boolean"),
        ("proxmox", logged("POST", QEMU, {"vmid": "100", "net0": "virtio,vlan=20"}), "vlan: unknown"),
        ("proxmox", logged("POST", QEMU, {"vmid": "100", "scsi0": "local:8,discard=1"}), "is not one of"),
        ("proxmox", logged("PUT", f"{QEMU}/100/resize", {"disk": "scsi0", "size": "8GiB"}), "does not match"),
        ("azure", logged("PUT", f"{GROUP}/Microsoft.Network/vnets/a", {}), "no such resource type"),
        ("azure", logged("GET", f"{GROUP}/Microsoft.Compute/disks", **{"api-version": "2025-04-01"}), "api-version"),
    ],
)
def test_a_bad_request_is_rejected(contracts, provider, bad, fault):
    assert any(fault in found for found in CHECKERS[provider](contracts).check(bad))


@pytest.mark.parametrize("verdict", ["good", "bad"])
def test_azure_bodies_get_their_known_verdicts(contracts, verdict):
    checker = CHECKERS["azure"](contracts)
    samples = list((contracts / "azure/examples").glob(f"*.{verdict}.json"))
    assert samples
    for sample in samples:
        namespace, *types = sample.name.removesuffix(f".{verdict}.json").split("_")
        version = checker.index["/".join([namespace, *types]).lower()]["apiVersion"]
        path = f"{GROUP}/{namespace}/" + "/".join(f"{kind}/name" for kind in types)
        faults = checker.check(logged("PUT", path, json.loads(sample.read_text()), **{"api-version": version}))
        assert bool(faults) == (verdict == "bad"), (sample.name, faults)
