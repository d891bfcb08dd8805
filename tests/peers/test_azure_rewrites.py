"""What the examples leave out on Azure passes its schemas too, also when it is read and written back."""

import pytest
import yaml

from cloud_contracts import CHECKERS
from conftest import ROOT

DUAL_STACK = {"cidr": ["10.0.0.0/16", "fd00:1::/48"]}


@pytest.mark.parametrize(
    ("way_out", "network", "collection"),
    [
        ({"outbound": "natGateway"}, DUAL_STACK, "natGateways"),
        ({"outbound": "userDefinedRouting", "nextHop": "192.168.255.4"}, {}, "routeTables"),
    ],
    ids=["nat", "routes"],
)
def test_a_new_tag_rewrites_every_resource_within_its_schema(contracts, project, way_out, network, collection):
    spec = yaml.safe_load((ROOT / "examples/azure-kubeadm.yaml").read_text())
    spec["provider"]["azure"] |= way_out
    spec |= {"network": network, "access": {"allow": ["10.0.0.0/8"], "internal": True}}
    spec["pools"][0]["count"] = 1
    spec["pools"][1] |= {
        "count": 1,
        "volumes": [{"name": "data", "size": "20GiB"}],
        "loadBalancer": {"private": True, "ports": [80, {"port": 53, "protocol": "udp"}]},
    }
    cluster = project("azure-kubeadm")
    for tags in [{}, {"team": "blue"}]:
        spec["provider"]["azure"]["tags"] = tags
        cluster.file.write_text(yaml.safe_dump(spec))
        cluster.run("apply", "--sandbox", "--yes")

    writes = [request for request in cluster.requests() if request["method"] in ("PUT", "PATCH")]
    rewritten = {request["path"].split("/")[-2] for request in writes if "team" in request["body"].get("tags", {})}
    assert {collection, "virtualNetworks", "loadBalancers", "networkInterfaces", "disks"} <= rewritten
    checker = CHECKERS["azure"](contracts)
    assert not [f"{request['path']}: {fault}" for request in writes for fault in checker.check(request)]


def test_a_scale_set_is_made_and_changed_within_its_schema(contracts, project):
    spec = yaml.safe_load((ROOT / "examples/azure-kubeadm.yaml").read_text())
    spec["network"] = DUAL_STACK
    spec["pools"][0]["count"] = spec["pools"][1]["count"] = 1
    machine = {"type": "Standard_D2s_v5", "spot": True, "zones": ["1", "2"], "trustedLaunch": True}
    pool = {"name": "burst", "autoscale": {"min": 1, "max": 3}, "machine": machine, "labels": {"example.com/a": "b"}}
    cluster = project("azure-kubeadm")
    for edit in [{}, {"machine": machine | {"type": "Standard_D4s_v5"}, "loadBalancer": {"ports": [80]}}]:
        cluster.file.write_text(yaml.safe_dump(spec | {"pools": [*spec["pools"], pool | edit]}))
        cluster.run("apply", "--sandbox", "--yes")

    writes = [it for it in cluster.requests() if it["method"] in ("PUT", "PATCH") and "ScaleSets/" in it["path"]]
    assert {(it["method"], it["path"].split("/")[-2]) for it in writes} == {
        ("PUT", "virtualMachineScaleSets"),
        ("PATCH", "virtualMachineScaleSets"),
        ("PUT", "virtualMachines"),
    }
    # The contracts have no schema for a set's instances.
    writes = [it for it in writes if "/virtualMachines/" not in it["path"]]
    checker = CHECKERS["azure"](contracts)
    assert not [f"{request['path']}: {fault}" for request in writes for fault in checker.check(request)]
