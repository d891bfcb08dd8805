"""The `existing` provider, on machines that the lab boots by itself on a switched network."""

import json
import socket
from pathlib import Path

import pytest

from internet import serving
from lab import LAB, Project, etcd_members, eventually, machines, on, run, stored_secret

MACHINES = {"rack-1": "192.168.77.11", "rack-2": "192.168.77.12", "rack-3": "192.168.77.13"}
FIRST = ["rack-1", "rack-2"]
ROUTER = "192.168.77.1"
SSH = LAB / "home/.ssh"

CLUSTER = f"""\
version: 1
name: rack
provider:
  existing:
    ssh: {{user: ops}}
distribution:
  kubeadm: {{version: v1.34.3, apiServerArgs: {{encryption-provider-config: ""}}}}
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


def boot_all(addresses):
    for name, address in addresses.items():
        boot(name, address)
    for name, address in addresses.items():
        eventually(lambda name=name: on(name, "test -e /var/lib/cloud/instance/boot-finished"))
        socket.create_connection((address, 22)).close()


@pytest.fixture(scope="module", autouse=True)
def rack():
    SSH.mkdir()
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", SSH / "id_ed25519")
    run("ip", "link", "add", "rack", "up", "type", "bridge")
    run("ip", "address", "add", f"{ROUTER}/24", "dev", "rack")


@pytest.fixture(scope="module")
def project():
    boot_all(MACHINES)
    return Project("existing", CLUSTER)


def test_machines_that_are_not_in_known_hosts_are_left_alone(project):
    assert "known_hosts" in project.refusal("apply", "--yes")
    for name in MACHINES:
        on(name, "test ! -e /etc/keelwright")


def test_a_cluster_is_built_with_the_users_own_key(project):
    (SSH / "known_hosts").write_text(run("ssh-keyscan", "-H", *MACHINES.values()))
    project.apply()
    assert project.nodes() == dict.fromkeys(FIRST, True)
    assert project.apply() == []


def test_new_settings_reach_the_running_nodes(project):
    settings = "apiServerArgs: {event-ttl: 2h}, etcdArgs: {log-level: warn}, kubeletArgs: {max-pods: '42'}"
    project.kubectl("create", "secret", "generic", "older", "--from-literal=key=plain")
    assert "k8s:enc:" not in stored_secret("rack-1", "older")
    project.edit('apiServerArgs: {encryption-provider-config: ""}}', f"{settings}}}\napi: {{sans: [api.example.com]}}")

    project.apply()

    project.kubectl("--tls-server-name=api.example.com", "get", "--raw=/readyz")
    assert "--event-ttl=2h" in on("rack-1", "pgrep -ax kube-apiserver")
    assert "--log-level=warn" in on("rack-1", "pgrep -ax etcd")
    for name in FIRST:
        eventually(lambda name=name: project.get("node", name)["status"]["capacity"]["pods"] == "42")
    assert "k8s:enc:secretbox" in stored_secret("rack-1", "older")
    assert project.get("secret", "older")["data"] == {"key": "cGxhaW4="}
    assert project.apply() == []


def test_os_reaches_the_running_nodes_and_is_undone(project):
    look = "date +%Z; cat /etc/issue; stat -c %a /etc/issue; sysctl -n net.core.somaxconn"
    before = on("rack-2", look)
    os = """os:
  timezone: Asia/Tokyo
  sysctls: {net.core.somaxconn: 1234}
  files: [{path: /etc/issue, content: "ours\\n", mode: "0600"}]
"""
    project.edit("addons:", f"{os}addons:")
    project.apply()
    assert on("rack-2", look).split() == ["JST", "ours", "600", "1234"]
    project.edit(os, "")
    project.apply()
    assert on("rack-2", look) == before


def test_a_second_control_plane_joins_with_no_shared_address(project):
    first = f"{{name: rack-1, addresses: {MACHINES['rack-1']}}}"
    project.edit(first, f"{first}, {{name: rack-3, addresses: {MACHINES['rack-3']}}}")
    project.apply()

    eventually(lambda: project.nodes() == dict.fromkeys(MACHINES, True))
    assert etcd_members("rack-3") == ["rack-1", "rack-3"]
    assert "https://api.keelwright.internal:6443" in on("rack-2", "cat /etc/kubernetes/kubelet.conf")
    (project.folder / "kubeconfig").unlink()
    project.kubectl("--context=rack/rack-3", "get", "--raw=/readyz")

    # The worker finds the second API server by itself.
    away = "/etc/kubernetes/kube-apiserver.yaml"
    on("rack-1", f"mv /etc/kubernetes/manifests/kube-apiserver.yaml {away}")
    try:
        eventually(lambda: on("rack-1", "! pgrep -x kube-apiserver"))
        on("rack-2", "kubectl --kubeconfig=/etc/kubernetes/kubelet.conf get node rack-2")
    finally:
        on("rack-1", f"mv {away} /etc/kubernetes/manifests/")
    eventually(lambda: project.kubectl("get", "--raw=/readyz"))
    assert project.apply() == []


def test_destroy_resets_the_machines_and_leaves_them_running(project):
    project.keelwright("destroy", "--yes")
    assert machines() == list(MACHINES)
    for name in MACHINES:
        assert on(name, "find /etc/kubernetes /var/lib/etcd -type f") == ""
        eventually(lambda name=name: on(name, "! pgrep -x 'kubelet|kube-apiserver|etcd'"))
        run("machine", "destroy", name)


BY_HAND = {"hand-1": "192.168.77.21", "hand-2": "192.168.77.22", "hand-3": "192.168.77.23"}
REPOSITORY = "https://pkgs.k8s.io/core:/stable:/v1.34/deb/"
# What Kubernetes' own manual has one do on each machine.
INSTALL = f"""
mkdir -p /etc/apt/keyrings
curl -fsSL {REPOSITORY}Release.key >/etc/apt/keyrings/k8s.asc
echo 'deb [signed-by=/etc/apt/keyrings/k8s.asc] {REPOSITORY} /' >/etc/apt/sources.list.d/kubernetes.list
apt-get update -o Dir::Etc::sourcelist=sources.list.d/kubernetes.list -o Dir::Etc::sourceparts=-
apt-get install -y kubelet kubeadm kubectl
sysctl -w net.ipv4.ip_forward=1
"""
ADOPTED = f"""\
version: 1
name: hand
provider:
  existing:
    ssh: {{user: ops}}
distribution:
  kubeadm: {{version: v1.34.3}}
pools:
  - name: control
    role: controlPlane
    nodes: [{{name: old-hand-1, addresses: {BY_HAND["hand-1"]}}}]
  - name: worker
    nodes: [{{name: old-hand-2, addresses: {BY_HAND["hand-2"]}}}]
"""


def processes():
    """Every container's process, and what runs them, on the two machines that were set up by hand."""
    look = "ctr -n k8s.io tasks list | sort; pgrep -x kubelet; pgrep -x containerd"
    return [on(name, look) for name in ["hand-1", "hand-2"]]


def test_a_cluster_of_plain_kubeadm_is_adopted_and_gains_and_loses_a_node():
    boot_all(BY_HAND)
    (SSH / "known_hosts").write_text(run("ssh-keyscan", *BY_HAND.values()))
    with serving(Path(__file__).parents[1] / "long/charts"):
        for name in ["hand-1", "hand-2"]:
            eventually(lambda name=name: on(name, "getent hosts pkgs.k8s.io"))
            on(name, INSTALL)
    on("hand-1", "kubeadm init --kubernetes-version=v1.34.3 --pod-network-cidr=10.244.0.0/16")
    on("hand-2", on("hand-1", "kubeadm token create --print-join-command"))
    kubectl = "kubectl --kubeconfig=/etc/kubernetes/admin.conf"
    eventually(lambda: on("hand-1", f"{kubectl} wait --for=condition=Ready nodes --all --timeout=5s"))
    eventually(lambda: on("hand-1", f"{kubectl} wait --for=condition=Ready pods --all -A --timeout=5s"))
    before = processes()
    assert before[0].count("RUNNING") >= 8

    project = Project("adopted", ADOPTED)
    assert "keelwright adopt" in project.refusal("apply", "--yes")
    adoption = project.json("adopt", "--yes")
    assert adoption["settings"]["network"]["pods"] == "10.244.0.0/16"
    project.keelwright("plan", "--check")
    assert processes() == before

    worker = f"{{name: old-hand-2, addresses: {BY_HAND['hand-2']}}}"
    both = f"{worker}, {{name: hand-3, addresses: {BY_HAND['hand-3']}}}"
    project.edit(worker, both)
    project.apply()
    eventually(lambda: project.nodes() == dict.fromkeys(["old-hand-1", "old-hand-2", "hand-3"], True))
    assert processes() == before

    # The node that kubeadm alone has joined is the one to go.
    project.edit(f"{worker}, ", "")
    project.apply()
    assert project.nodes() == dict.fromkeys(["old-hand-1", "hand-3"], True)
    assert on("hand-2", "find /etc/kubernetes -type f") == ""
    assert project.apply() == []

    proxy = ["--namespace=kube-system", "configmap", "kube-proxy"]
    own = project.get(*proxy)["data"]["config.conf"].replace("configSyncPeriod: 0s", "configSyncPeriod: 17m0s")
    project.kubectl("patch", *proxy, "--patch", json.dumps({"data": {"config.conf": own}}))
    project.edit("pools:", "network: {pods: 10.244.0.0/15}\npools:")
    project.apply()
    assert "17m0s" in own
    assert project.get(*proxy)["data"]["config.conf"] == own.replace("10.244.0.0/16", "10.244.0.0/15")
    for name in BY_HAND:
        run("machine", "destroy", name)
