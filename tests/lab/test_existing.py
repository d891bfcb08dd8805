"""The `existing` provider, on two machines that the lab boots by itself on a switched network."""

import json
import socket

import pytest

from lab import LAB, Project, eventually, machines, on, run

MACHINES = {"rack-1": "192.168.77.11", "rack-2": "192.168.77.12"}
ROUTER = "192.168.77.1"
SSH = LAB / "home/.ssh"

CLUSTER = f"""\
version: 1
name: rack
provider:
  existing:
    ssh: {{user: ops}}
distribution:
  kubeadm: {{version: v1.34.3}}
addons: {{cni: none}}
pools:
  - name: control
    role: controlPlane
    nodes: [{{name: rack-1, addresses: {MACHINES["rack-1"]}}}]
  - name: worker
    nodes: [{{name: rack-2, addresses: {MACHINES["rack-2"]}}}]
"""


def boot(name, address):
    user = {
        "name": "ops",
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": [(SSH / "id_ed25519.pub").read_text().strip()],
    }
    seed = LAB / "machines" / name / "seed"
    seed.mkdir(parents=True)
    # Its host name is not its name in the cluster file, as is usual on machines that already run.
    (seed / "meta-data").write_text(json.dumps({"instance-id": name, "local-hostname": f"old-{name}"}))
    (seed / "user-data").write_text("#cloud-config\n" + json.dumps({"users": [user]}))
    for command in [
        f"netns add {name}",
        f"link add {name} up master rack type veth peer name eth0 netns {name}",
        f"-n {name} link set lo up",
        f"-n {name} link set eth0 up",
        f"-n {name} address add {address}/24 dev eth0",
        f"-n {name} route add default via {ROUTER}",
    ]:
        run("ip", *command.split())
    run("machine", "start", name)


@pytest.fixture(scope="module")
def project():
    SSH.mkdir()
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", SSH / "id_ed25519")
    run("ip", "link", "add", "rack", "up", "type", "bridge")
    run("ip", "address", "add", f"{ROUTER}/24", "dev", "rack")
    for name, address in MACHINES.items():
        boot(name, address)
    for name, address in MACHINES.items():
        eventually(lambda name=name: on(name, "test -e /var/lib/cloud/instance/boot-finished"))
        socket.create_connection((address, 22)).close()
    return Project("existing", CLUSTER)


def test_machines_that_are_not_in_known_hosts_are_left_alone(project):
    assert "known_hosts" in project.refusal("apply", "--yes")
    for name in MACHINES:
        on(name, "test ! -e /etc/keelwright")


def test_a_cluster_is_built_with_the_users_own_key(project):
    (SSH / "known_hosts").write_text(run("ssh-keyscan", "-H", *MACHINES.values()))
    project.apply()
    assert project.nodes() == dict.fromkeys(MACHINES, True)
    assert project.apply() == []


def test_new_settings_reach_the_running_nodes(project):
    settings = "apiServerArgs: {event-ttl: 2h}, etcdArgs: {log-level: warn}, kubeletArgs: {max-pods: '42'}"
    project.edit("v1.34.3}", f"v1.34.3, {settings}}}\napi: {{sans: [api.example.com]}}")

    project.apply()

    project.kubectl("--tls-server-name=api.example.com", "get", "--raw=/readyz")
    assert "--event-ttl=2h" in on("rack-1", "pgrep -ax kube-apiserver")
    assert "--log-level=warn" in on("rack-1", "pgrep -ax etcd")
    for name in MACHINES:
        eventually(lambda name=name: project.get("node", name)["status"]["capacity"]["pods"] == "42")
    assert project.apply() == []


def test_destroy_resets_the_machines_and_leaves_them_running(project):
    project.keelwright("destroy", "--yes")
    assert machines() == list(MACHINES)
    for name in MACHINES:
        assert on(name, "find /etc/kubernetes /var/lib/etcd -type f") == ""
        eventually(lambda name=name: on(name, "! pgrep -x 'kubelet|kube-apiserver|etcd'"))
        run("machine", "destroy", name)
