"""OpenTofu, Ansible, BIND and an XML parser read the exports."""

import json
import os
import shlex
import subprocess
from xml.etree import ElementTree

import pytest

from conftest import ROOT, TOOLS, run

EXAMPLES = ["hetzner-k3s", "proxmox-talos", "azure-talos-multiregion", "azure-kubeadm"]
MODULE = """
variable "addresses" {}
output "nodes" { value = { for name, node in var.addresses.nodes : name => node.addresses } }
output "first_hosts" { value = { for name, ranges in var.addresses.subnets : name => cidrhost(ranges[0], 1) } }
"""
EXTERNAL = """
terraform {
  required_providers {
    external = { source = "registry.terraform.io/hashicorp/external" }
  }
}
output "result" { value = data.external.addresses.result }
"""


@pytest.fixture(scope="module", params=EXAMPLES)
def example(request, project):
    made = project(request.param)
    return made.render(), made.json("addresses")


def inventory(tool, rendered):
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(rendered),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1",
    }
    command = [tool("ansible-inventory"), "--inventory", rendered / "inventory.yaml", "--list"]
    listed = run(*command, env=environment, stdin=subprocess.DEVNULL)
    assert "WARNING" not in listed.stderr
    return json.loads(listed.stdout)


def test_opentofu_loads_the_variables_by_itself(tool, example):
    rendered, plan = example
    (rendered / "main.tf").write_text(MODULE)
    run(tool("tofu"), "apply", "-auto-approve", "-input=false", cwd=rendered)
    outputs = json.loads(run(tool("tofu"), "output", "-json", cwd=rendered).stdout)
    assert outputs["nodes"]["value"] == {node["name"]: node["addresses"] for node in plan["nodes"]}
    assert set(outputs["first_hosts"]["value"]) == {subnet["name"] for subnet in plan["subnets"]}


def test_opentofu_reads_the_plan_through_the_manuals_external_data_source(project, tool):
    made = project("hetzner-k3s")
    source = (ROOT / "docs/exports.md").read_text().split("```hcl\n")[1].split("```")[0]
    (made.folder / "main.tf").write_text(source + EXTERNAL)
    environment = made.environment | {"PATH": f"{made.binary.parent}{os.pathsep}{os.environ['PATH']}"}

    def tofu(*arguments):
        return run(tool("tofu"), *arguments, cwd=made.folder, env=environment).stdout

    # With a plugin folder, no registry is asked.
    tofu("init", f"-plugin-dir={TOOLS / 'conda/plugins'}")
    tofu("apply", "-auto-approve", "-input=false")
    result = json.loads(tofu("output", "-json", "result"))

    assert not (made.folder / "cluster.lock").exists()
    assert result["nodes.shop-worker-01"] == "10.0.1.1"
    nodes = {key: address for key, address in result.items() if key.startswith("nodes.")}
    assert nodes == {f"nodes.{node['name']}": node["addresses"][0] for node in made.json("addresses")["nodes"]}


def test_ansible_finds_every_node_in_its_role_and_pool(tool, example):
    rendered, plan = example
    groups = inventory(tool, rendered)
    for node in plan["nodes"]:
        assert node["name"] in groups["control_plane" if node["role"] == "controlPlane" else "workers"]["hosts"]
        assert node["name"] in groups["pool_" + node["pool"].replace("-", "_")]["hosts"]
        assert groups["_meta"]["hostvars"][node["name"]]["ansible_host"] == node["addresses"][0]


def test_ansible_groups_by_tag(project, tool):
    assert inventory(tool, project("proxmox-talos").render())["tag_gpu"]["hosts"] == ["gpu-1"]


def test_ansibles_arguments_take_openssh_through_the_bastion(project, tool):
    made = project("hetzner-k3s")
    made.run("render", "--dir", "a folder")
    host = inventory(tool, made.folder / "a folder")["_meta"]["hostvars"]["shop-worker-01"]
    # -G prints the settings and connects to nothing.
    shown = run("ssh", "-G", *shlex.split(host["ansible_ssh_common_args"]), host["ansible_host"]).stdout
    settings = dict(line.split(" ", 1) for line in shown.splitlines())
    assert (settings["proxyjump"], settings["hostkeyalias"]) == ("shop-bastion", "shop-worker-01")
    assert os.path.isfile(settings["identityfile"])


def test_bind_loads_the_zone_with_every_address(tool, example):
    rendered, plan = example
    zone = rendered / "dns.zone"
    origin = zone.read_text().split()[1]
    dump = run(tool("named-checkzone"), "-i", "local", "-k", "fail", "-D", origin, zone).stdout
    records = {(words[0].split(".")[0], words[-1]) for words in map(str.split, dump.splitlines()) if words}
    assert {(node["name"], address) for node in plan["nodes"] for address in node["addresses"]} <= records


def test_the_picture_is_self_contained_and_names_every_node(example):
    rendered, plan = example
    picture = ElementTree.parse(rendered / "topology.svg")
    assert {element.tag.split("}")[1] for element in picture.iter()} == {
        "svg",
        "title",
        "style",
        "rect",
        "text",
        "path",
    }
    assert {node["name"] for node in plan["nodes"]} <= {element.text for element in picture.iter()}
