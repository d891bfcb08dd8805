"""The life of a kubeadm cluster on Hetzner. Each test goes on from where the one before it ended."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from internet import serving
from lab import Project, etcd_members, eventually, hetzner, machines, on, run, stored_secret

CLUSTER = """\
version: 1
name: lab
provider:
  hetzner: {location: nbg1}
distribution:
  kubeadm: {version: v1.34.3}
network:
  clusterDomain: lab.internal
access:
  allow: [198.18.0.0/15]
  bastion:
    dedicated:
      machine: {type: cx23}
api: {open: true}
addons: {cni: none, cloudController: false, storage: false}
pools:
  - name: control
    role: controlPlane
    count: 3
    publicIp: false
    machine: {type: cx23}
    loadBalancer: {type: lb11}
  - name: worker
    count: 1
    machine: {type: cx23}
    labels: {example.com/usage: batch, node-role.kubernetes.io/batch: ""}
    taints: ["example.com/batch=true:NoSchedule"]
"""
CONTROL_PLANES = ["lab-control-01", "lab-control-02", "lab-control-03"]
WORKER = "lab-worker-01"
EXAMPLES = Path(__file__).parents[3] / "examples"

WORKLOAD = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: batch}
spec:
  selector: {matchLabels: {app: batch}}
  template:
    metadata: {labels: {app: batch}}
    spec:
      nodeSelector: {example.com/usage: batch}
      tolerations: [{key: example.com/batch, operator: Exists}]
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10.1
          command: [sh, -c, echo hello from a pod; exec /pause]
"""


@pytest.fixture
def project():
    return Project("kubeadm", CLUSTER)


def assert_whole(project, nodes):
    members = [node for node in nodes if node in CONTROL_PLANES]

    def is_whole():
        assert project.nodes() == dict.fromkeys(nodes, True)
        assert [etcd_members(node) for node in members] == [members] * len(members)

    eventually(is_whole)
    assert machines() == ["lab-bastion", *nodes]
    project.keelwright("plan", "--check")


def test_an_apply_that_is_killed_during_a_join_finishes_when_it_is_run_again(project):
    joiner = CONTROL_PLANES[1]
    with project.running("apply", "--yes") as apply:
        eventually(lambda: apply.poll() is not None or bool(on(joiner, "pgrep -f '[k]ubeadm join'")), 900)
        assert apply.poll() is None
    certificate = on(CONTROL_PLANES[0], "sha256sum /etc/kubernetes/pki/etcd/server.crt")

    project.apply()

    assert project.nodes() == dict.fromkeys([*CONTROL_PLANES, WORKER], True)
    assert_whole(project, [*CONTROL_PLANES, WORKER])
    assert on(CONTROL_PLANES[0], "sha256sum /etc/kubernetes/pki/etcd/server.crt") == certificate


def test_nodes_have_their_planned_addresses_and_only_the_bastion_leads_there(project):
    for node in project.json("addresses")["nodes"]:
        addresses = project.get("node", node["name"])["status"]["addresses"]
        assert {"type": "InternalIP", "address": node["addresses"][0]} in addresses
        with pytest.raises(OSError, match="unreachable"):
            socket.create_connection((node["addresses"][0], 22))
    assert project.keelwright("ssh", CONTROL_PLANES[2], "--", "hostname").strip() == CONTROL_PLANES[2]


def test_real_ssh_gets_in_with_the_rendered_configuration(project):
    project.keelwright("render", "--dir", "out")
    assert run("ssh", "-F", project.folder / "out/ssh_config", WORKER, "sudo", "id", "-un") == "root\n"


def test_labels_and_taints_are_on_the_nodes(project):
    worker = project.get("node", WORKER)
    assert worker["metadata"]["labels"].items() >= {
        ("example.com/usage", "batch"),
        ("node-role.kubernetes.io/batch", ""),
    }
    assert worker["spec"]["taints"] == [{"key": "example.com/batch", "value": "true", "effect": "NoSchedule"}]
    for name in CONTROL_PLANES:
        taints = project.get("node", name)["spec"]["taints"]
        assert taints == [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]


def test_kubectl_runs_a_pod(project):
    project.kubectl("apply", "--filename=-", stdin=WORKLOAD)
    project.kubectl("rollout", "status", "deployment/batch", "--timeout=5m")
    eventually(lambda: project.kubectl("logs", "deployment/batch") == "hello from a pod\n")
    project.kubectl("rollout", "status", "--namespace=kube-system", "deployment/coredns", "--timeout=5m")
    resolver = project.kubectl("exec", "deployment/batch", "--", "cat", "/etc/resolv.conf")
    assert "svc.lab.internal" in resolver and "nameserver 10.96.0.10" in resolver


def test_a_second_apply_changes_nothing(project):
    def state():
        look = "pgrep -x kubelet; find /etc/keelwright /etc/kubernetes /etc/ssh -type f -printf '%p %T@\\n' | sort"
        return [on(node, look) for node in [*CONTROL_PLANES, WORKER]], (project.folder / "cluster.lock").read_text()

    before = state()
    assert project.apply() == []
    assert state() == before


def test_status_tells_what_kubernetes_and_etcd_tell(project):
    status = project.json("status")
    assert sorted(status["etcdMembers"]) == CONTROL_PLANES
    shown = {node["name"]: (node["ready"], node["version"]) for node in status["nodes"]}
    assert shown == dict.fromkeys([*CONTROL_PLANES, WORKER], (True, "v1.34.3"))


NO_ADDONS = "addons: {cni: none, cloudController: false, storage: false}"
ALL_ADDONS = """addons:
  cni: cilium
  charts: [{name: metrics, chart: metrics-server, version: 3.13.0, repository: "https://charts.example.com"}]"""


@pytest.mark.parametrize(
    "cluster",
    [
        pytest.param(CLUSTER.replace(NO_ADDONS, ALL_ADDONS), id="hetzner"),
        pytest.param((EXAMPLES / "azure-kubeadm.yaml").read_text(), id="azure"),
        pytest.param(
            (EXAMPLES / "proxmox-talos.yaml").read_text()
            + "addons: {cni: cilium, cloudController: true, storage: true}",
            id="proxmox",
        ),
    ],
)
def test_the_api_server_accepts_the_objects_of_add_ons(project, cluster):
    objects = json.loads(run("lab-addons", stdin=cluster))
    assert {"Job", "Secret"} <= {item["kind"] for item in objects}
    # A dry run makes no namespace for the objects that follow it.
    for namespace in (item for item in objects if item["kind"] == "Namespace"):
        project.kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(namespace))
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    accepted = project.kubectl(
        "apply", "--server-side", "--dry-run=server", "--validate=strict", "--filename=-", stdin=listed
    )
    assert accepted.count("(server dry run)") == len(objects)


def test_a_node_joins_by_an_autoscaled_pools_user_data_alone(project):
    """The test does what the autoscaler's release and its Hetzner driver would, since neither can run here."""
    copy = Project("autoscaled", "")
    shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
    copy.edit("cloudController: false", "cloudController: true")
    pool = {"name": "burst", "autoscale": {"max": 2}, "subnet": "10.0.7.0/24", "machine": {"type": "cx23"}}
    pool |= {"labels": {"example.com/for": "burst"}, "taints": ["example.com/burst:NoSchedule"]}
    copy.change(lambda file: file["pools"].append(pool))
    # A cloud's image does not have them.
    copy.change(lambda file: file.update(os={"commands": ["rm /usr/bin/kubeadm /usr/bin/kubelet /usr/bin/kubectl"]}))
    copy.keelwright("render", "--dir", "out")
    objects = json.loads(run("lab-addons", copy.folder / "cluster.secrets.yaml", stdin=copy.file.read_text()))
    [token] = (json.dumps(it) for it in objects if it.get("type") == "bootstrap.kubernetes.io/token")
    project.kubectl("apply", "--filename=-", stdin=token)

    def act(path, body=None, method="POST"):
        reply = hetzner(method, path, body)
        eventually(lambda: hetzner("GET", f"/actions/{reply['action']['id']}")["action"]["status"] == "success")
        return reply

    name, [network] = "lab-burst-1f", hetzner("GET", "/networks?name=lab")["networks"]
    subnet = {"ip_range": pool["subnet"]}
    act(f"/networks/{network['id']}/actions/add_subnet", subnet | {"type": "cloud", "network_zone": "eu-central"})
    order = {"name": name, "server_type": "cx23", "location": "nbg1", "image": "ubuntu-24.04"}
    order |= {"user_data": (copy.folder / "out/pools/burst/user-data").read_text(), "start_after_create": False}
    server = f"/servers/{act('/servers', order)['server']['id']}"
    act(f"{server}/actions/attach_to_network", subnet | {"network": network["id"]})
    with serving(Path(__file__).parents[1] / "long/charts"):
        act(f"{server}/actions/poweron")
        eventually(lambda: project.nodes().get(name, False))

    assert on(name, "apt-mark showhold").split() == ["kubeadm", "kubectl", "kubelet"]
    node = project.get("node", name)
    assert {"type": "InternalIP", "address": "10.0.7.1"} in node["status"]["addresses"]
    assert node["metadata"]["labels"]["example.com/for"] == "burst"
    assert {"key": "example.com/burst", "effect": "NoSchedule"} in node["spec"]["taints"]
    # Only the routing tables are asked: nothing is sent.
    route = "ip route get 169.254.169.254 from 10.244.0.9 iif lo 2>&1 || true"
    assert "Permission denied" in on(name, f"ip address add 10.244.0.9 dev lo; {route}")
    assert "dev" in on(name, "ip route get 169.254.169.254")

    act(server, method="DELETE")
    project.kubectl("delete", "node", name)
    project.kubectl("delete", "--filename=-", stdin=token)
    act(f"/networks/{network['id']}/actions/delete_subnet", subnet)


def test_secrets_are_encrypted_in_etcd(project):
    project.kubectl("create", "secret", "generic", "kept", "--from-literal=key=plain")
    assert "k8s:enc:secretbox" in stored_secret(CONTROL_PLANES[1], "kept")


MANIFESTS = """\
secrets: {values: {word: {file: word.txt}}}
addons:
  cni: none
  cloudController: false
  storage: false
  manifests: [team.yaml]"""
TEAM = """\
apiVersion: v1
kind: Secret
metadata: {name: word, namespace: default}
stringData: {WORD: "${secrets.word}"}
---
apiVersion: v1
kind: Pod
metadata: {name: reader, namespace: default}
spec:
  tolerations: [{operator: Exists}]
  terminationGracePeriodSeconds: 0
  containers: [{name: main, image: "registry.k8s.io/pause:3.10.1", envFrom: [{secretRef: {name: word}}]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewers, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: viewers}]
"""


def test_a_referenced_secret_reaches_a_pod(project):
    (project.folder / "word.txt").write_text("it's $HOME: {x}")
    (project.folder / "team.yaml").write_text(TEAM)
    project.edit(NO_ADDONS, MANIFESTS)
    project.apply()
    eventually(lambda: project.kubectl("exec", "reader", "--", "sh", "-c", 'echo "$WORD"') == "it's $HOME: {x}\n", 90)
    assert project.apply() == []


def test_a_scoped_kubeconfig_is_refused_what_it_may_not_do(project):
    scoped = project.folder / "scoped"
    scoped.write_text(project.keelwright("kubeconfig", "--user", "dev", "--group", "viewers", "--ttl", "1h"))
    assert "reader" in run("kubectl", "--kubeconfig", scoped, "get", "pods")
    for forbidden in ["get secret word", "delete pod reader", "get pods --namespace=kube-system"]:
        with pytest.raises(AssertionError, match='Forbidden.*User "dev"'):
            run("kubectl", "--kubeconfig", scoped, *forbidden.split())


def test_manifests_that_leave_the_file_are_pruned(project):
    project.edit(MANIFESTS, NO_ADDONS)
    project.apply()
    gone = ["secret/word", "pod/reader", "rolebinding/viewers"]
    eventually(lambda: project.kubectl("get", *gone, "--ignore-not-found") == "", 30)


def test_the_user_and_the_port_change_on_running_machines(project):
    project.edit("addons:", "os: {user: ops, sshPort: 2222}\naddons:")
    assert {change["action"] for change in project.apply()} == {"update"}
    for machine in ["lab-bastion", WORKER]:
        assert project.keelwright("ssh", machine, "--", "whoami").strip() == "ops"
        on(machine, "test ! -e /home/keel/.ssh/authorized_keys && ! ss -ltn | grep ':22 '")
    project.keelwright("plan", "--check")


def test_a_changed_host_key_is_refused(project):
    key = "/etc/ssh/ssh_host_ed25519_key"
    on(WORKER, f"mv {key} {key}.pub /root; ssh-keygen -q -t ed25519 -N '' -f {key}; systemctl restart ssh")
    try:
        errors = project.refusal("apply", "--yes")
    finally:
        on(WORKER, "mv /root/ssh_host_* /etc/ssh; systemctl restart ssh")
    assert "host key" in errors and WORKER in errors
    project.keelwright("plan", "--check")


def test_a_disruption_budget_blocks_a_drain_and_the_machine_is_left_alone(project):
    project.kubectl("create", "poddisruptionbudget", "batch", "--selector=app=batch", "--min-available=1")
    [pod] = project.get("pods", "--selector=app=batch")["items"]
    project.edit("count: 1", "count: 0")

    assert pod["metadata"]["name"] in project.refusal("apply", "--yes", "--drain-timeout", "10s")

    assert WORKER in machines()
    assert project.get("pod", pod["metadata"]["name"])["status"]["phase"] == "Running"


def test_a_worker_is_drained_and_removed(project):
    project.kubectl("delete", "poddisruptionbudget", "batch")
    project.apply()
    assert_whole(project, CONTROL_PLANES)
    assert [pod["spec"].get("nodeName") for pod in project.get("pods", "--selector=app=batch")["items"]] == [None]


def test_the_first_control_plane_is_rebuilt_and_joins_the_others(project):
    cluster_id = project.get("namespace", "kube-system")["metadata"]["uid"]
    [server] = hetzner("GET", f"/servers?name={CONTROL_PLANES[0]}")["servers"]
    hetzner("DELETE", f"/servers/{server['id']}")
    eventually(lambda: hetzner("GET", f"/servers?name={CONTROL_PLANES[0]}")["servers"] == [])
    assert CONTROL_PLANES[0] not in machines()

    project.apply()

    assert_whole(project, CONTROL_PLANES)
    assert project.get("namespace", "kube-system")["metadata"]["uid"] == cluster_id


def test_a_backup_brings_back_a_config_map(project):
    project.kubectl("create", "configmap", "kept", "--from-literal=answer=42")
    project.keelwright("backup", "etcd.backup")
    project.kubectl("delete", "configmap", "kept")
    project.kubectl("create", "configmap", "later")

    project.keelwright("restore", "etcd.backup", "--yes")

    assert_whole(project, CONTROL_PLANES)
    assert project.get("configmap", "kept")["data"] == {"answer": "42"}
    assert project.kubectl("get", "configmap", "later", "--ignore-not-found") == ""


def test_the_control_plane_shrinks_to_one(project):
    project.edit("count: 3", "count: 1")
    project.apply()
    assert_whole(project, CONTROL_PLANES[:1])


def test_control_planes_that_a_reverted_lock_does_not_know_leave_in_good_order(project):
    older = {path: path.read_text() for path in [project.folder / "cluster.yaml", project.folder / "cluster.lock"]}
    project.edit("count: 1", "count: 3")
    project.apply()
    assert_whole(project, CONTROL_PLANES)
    for path, text in older.items():
        path.write_text(text)

    plan = project.json("plan")
    assert any("the lock is stale" in warning for warning in plan["warnings"])
    for node in CONTROL_PLANES[1:]:
        actions = [step["action"] for step in plan["steps"] if step["name"] == node]
        assert actions == ["cordon", "drain", "withdraw", "leaveEtcd", "stop", "deleteNode", "delete"]
    project.apply()

    assert_whole(project, CONTROL_PLANES[:1])
    assert project.get("configmap", "kept")["data"] == {"answer": "42"}


def test_destroy_leaves_nothing(project):
    project.keelwright("destroy", "--yes")
    assert machines() == []
    for kind in ["servers", "networks", "load_balancers", "firewalls"]:
        assert hetzner("GET", f"/{kind}")[kind] == []
