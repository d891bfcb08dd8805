"""Real Helm renders the add-ons' real charts with our values, and a real control plane places their pods.

The values and the Nodes are those that `apply` leaves in the sandbox. No container runs: `Cluster`
plays the kubelets, and what the network plugin and the cloud controller do to a Node.
"""

import base64
import copy
import functools
import json
import os
import re
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import yaml

import control_plane
from conftest import run

NOT_READY = "node.kubernetes.io/not-ready"
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
WORKLOADS = ("Deployment", "DaemonSet")

ALLOW = {"access": {"allow": ["203.0.113.0/24"]}}
PROVIDERS = {
    "hetzner": ({"provider": {"hetzner": {"location": "nbg1"}}} | ALLOW, {"type": "cx23"}),
    "proxmox": (
        {
            "provider": {"proxmox": {"endpoint": "https://pve1.example.com:8006", "location": "pve1"}},
            "network": {"cidr": "192.168.10.0/24", "gateway": "192.168.10.1"},
        },
        {"cores": 2},
    ),
    "azure": (
        {"provider": {"azure": {"subscription": str(uuid.UUID(int=0)), "location": "westus2"}}} | ALLOW,
        {"type": "Standard_D2s_v5"},
    ),
}
WALLS = {
    "proxy": {"url": "http://proxy.example.com:3128", "except": [".example.org", "10.9.0.0/16"]},
    "trustedAuthorities": ["ca.pem"],
}
# kubeadm and k3s have no newest version, so they go one past the newest that the charts know.
MINORS = {"k3s": range(31, 39), "kubeadm": range(31, 39), "talos": range(28, 38)}


def cluster_file(provider, distribution, cni, minor=34, taints=None):
    """One control plane and a worker for each further entry of `taints`, with every driver."""
    keys, machine = PROVIDERS[provider]
    talos = "v1.10.9" if minor < 31 else "v1.14.2" if minor > 35 else "v1.12.6"
    settings = {
        "k3s": {"version": f"v1.{minor}.10+k3s1"},
        "kubeadm": {"version": f"v1.{minor}.3", "packageRepository": "https://apt.example.com"},
        "talos": {"version": talos, "kubernetes": f"v1.{minor}.3"},
    }
    pools = [{"name": name, "count": 1, "machine": machine, "taints": own} for name, own in (taints or ALONE).items()]
    pools[0]["role"] = "controlPlane"
    return copy.deepcopy(keys) | {
        "version": 1,
        "name": "charts",
        "distribution": {distribution: settings[distribution]},
        "addons": {"cni": cni, "cloudController": True, "storage": True},
        "pools": pools,
    }


ALONE = {"control": []}
MIXED = {"control": [], "open": [], "own": ["example.com/db=only:NoSchedule", "example.com/fresh:NoExecute"]}


def all_tainted(distribution):
    # `check` refuses any other key on k3s, whose installer tolerates only this one.
    key = "CriticalAddonsOnly" if distribution == "k3s" else "example.com/control"
    return {"control": [f"{key}=true:NoExecute"], "own": MIXED["own"]}


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    version: str
    minor: int
    values: str


class Rehearsal:
    """What `apply` has left in the sandbox's Kubernetes."""

    def __init__(self, project, file, minor=34):
        made = project(json.dumps(file, indent=1))
        if "trustedAuthorities" in file or "tls" in file["provider"].get("proxmox", {}):
            make = "req -x509 -newkey ed25519 -nodes -subj /CN=pve -keyout ca.key -out ca.pem"
            run("openssl", *make.split(), cwd=made.folder)
        made.run("apply", "--sandbox", "--yes")
        rows = {}
        for line in made.sandbox_file("journal.jsonl").read_text().splitlines():
            for changes in json.loads(line)["objects"].values():
                rows |= changes
        self.objects = {key: row["object"] for key, row in rows.items() if row}
        self.nodes = [it for it in self.objects.values() if it["kind"] == "Node"]
        self.releases = []
        for name, text in self.objects["ConfigMap/kube-system/keelwright-addons"]["data"].items():
            entry = json.loads(text)
            self.releases.append(Release(name, entry["namespace"], entry["version"], minor, self.values(name)))
        assert len(self.releases) >= 2

    def values(self, name):
        if chart := self.objects.get(f"HelmChart/kube-system/{name}"):
            return chart["spec"]["valuesContent"]
        secret = self.objects[f"Secret/kube-system/keelwright-values-{name}"]
        return base64.b64decode(secret["data"]["values.yaml"]).decode()

    def patched(self, workload):
        """Adds the strategy that `apply` has patched into a Deployment. The sandbox gives them none."""
        ours = self.objects.get("{kind}/{metadata[namespace]}/{metadata[name]}".format(**workload), {"spec": {}})
        if "strategy" in ours["spec"]:
            return workload | {"spec": workload["spec"] | {"strategy": ours["spec"]["strategy"]}}
        return workload


def parse(text):
    return [it for it in yaml.load_all(text, yaml.CSafeLoader) if it]


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path


def altered(values, path):
    values = copy.deepcopy(values)
    parent = functools.reduce(lambda it, key: it[key], path[:-1], values)
    old = parent[path[-1]]
    parent[path[-1]] = not old if isinstance(old, bool) else old + 1 if isinstance(old, int) else f"{old}x"
    return values


class Helm:
    def __init__(self, program, charts, home):
        self.program, self.charts, self.home = program, charts, home
        self.rendered = {}
        self.read = set()

    def template(self, release, *options, check=True):
        return run(
            *(self.program, "template", release.name, self.charts / release.name, "--values=-", *options),
            *(f"--namespace={release.namespace}", f"--kube-version=1.{release.minor}.0"),
            input=release.values,
            env={"HOME": str(self.home)},
            check=check,
        )

    def objects(self, release):
        if release not in self.rendered:
            chart = yaml.safe_load((self.charts / release.name / "Chart.yaml").read_text())
            assert chart["version"] == release.version, f"{self.charts} has another version of {release.name}"
            self.rendered[release] = parse(self.template(release).stdout)
            for item in self.rendered[release]:
                item["metadata"].setdefault("namespace", release.namespace)
        return self.rendered[release]

    def unread(self, release):
        """The values that can change with no effect on what is rendered. A key is tried until it has had one."""

        def outcome(values):
            done = self.template(replace(release, values=json.dumps(values)), "--skip-schema-validation", check=False)
            # Cilium makes new certificates each time.
            return done.returncode, [it for it in done.stdout.split("\n---\n") if "\nkind: Secret\n" not in it]

        values = yaml.safe_load(release.values)
        keys = {(release.name, *(it for it in path if isinstance(it, str))): path for path in leaves(values)}
        new = {key: path for key, path in keys.items() if key not in self.read}
        if new:
            before = outcome(values)
            assert before == outcome(values), f"{release.name} renders differently each time"
            self.read |= {key for key, path in new.items() if outcome(altered(values, path)) != before}
        return [".".join(key) for key in new if key not in self.read]


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def is_running(pod):
    return pod["status"]["phase"] == "Running"


def app(pod):
    return pod["metadata"]["labels"]["test/workload"]


class Cluster:
    """A new cluster's Nodes and workloads, in the real control plane."""

    def __init__(self, api, nodes, workloads, has_network, apart=frozenset()):
        self.apart = apart
        self.api, self.workloads, self.has_network = api, workloads, has_network
        self.revision = None
        self.id = uuid.uuid4().hex
        for path in ("/apis/apps/v1/deployments", "/apis/apps/v1/daemonsets", "/api/v1/nodes"):
            for item in api.items(path):
                api.delete(item)
        self.taints = {}
        for node in nodes:
            name = node["metadata"]["name"]
            own = [it for it in node["spec"].get("taints", []) if it["key"] not in (NOT_READY, UNINITIALIZED)]
            self.taints[name] = own + [
                {"key": NOT_READY, "effect": "NoSchedule"},
                {"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"},
            ]
            room = {"cpu": "2", "memory": "4Gi", "pods": "110"}
            body = {
                "metadata": {"name": name, "labels": node["metadata"]["labels"]},
                "spec": {"taints": self.taints[name]},
                "status": {"capacity": room, "allocatable": room},
            }
            api.call("POST", "/api/v1/nodes", body)

    def roll_out(self):
        """Gives each workload new pods, as a change of values does, and waits until only those run."""
        self.revision = uuid.uuid4().hex
        for workload in copy.deepcopy(self.workloads):
            labels = {"test/cluster": self.id, "test/revision": self.revision}
            labels["test/workload"] = workload["metadata"]["name"]
            workload["spec"]["template"]["metadata"]["labels"] |= labels
            workload["spec"].pop("minReadySeconds", None)
            self.api.apply(workload)
        deadline = time.monotonic() + 45
        while troubles := self.step():
            assert time.monotonic() < deadline, "\n".join(troubles)
            time.sleep(0.1)

    def step(self):
        for replicas in self.api.items("/apis/apps/v1/replicasets"):
            if replicas["metadata"]["labels"]["test/cluster"] != self.id:
                self.api.delete(replicas)
        pods = []
        for pod in self.api.items("/api/v1/pods"):
            if pod["metadata"]["labels"]["test/cluster"] != self.id or "deletionTimestamp" in pod["metadata"]:
                self.api.delete(pod)
            else:
                pods.append(pod)
                self.start(pod)
        for node in self.taints:
            self.untaint(node, [pod for pod in pods if is_running(pod)])
        return list(self.troubles(pods))

    def start(self, pod):
        node = pod["spec"].get("nodeName")
        if node and not is_running(pod) and (pod["spec"].get("hostNetwork") or not self.has(node, NOT_READY)):
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self.api.merge(f"{self.api.path(pod)}/status", {"status": status})

    def has(self, node, key):
        return any(taint["key"] == key for taint in self.taints[node])

    def untaint(self, node, running):
        anywhere = {app(pod) for pod in running}
        here = {app(pod) for pod in running if pod["spec"]["nodeName"] == node}
        done = set()
        if self.has_network or "kube-flannel-ds" in here or ("cilium" in here and "cilium-operator" in anywhere):
            done.add(NOT_READY)
        if "cloud-node-manager" in here or any(it.endswith("-cloud-controller-manager") for it in anywhere):
            done.add(UNINITIALIZED)
        if any(self.has(node, key) for key in done):
            self.taints[node] = [taint for taint in self.taints[node] if taint["key"] not in done]
            self.api.merge(f"/api/v1/nodes/{node}", {"spec": {"taints": self.taints[node]}})

    def troubles(self, pods):
        for pod in pods:
            if not is_running(pod):
                yield f"{app(pod)} is Pending: {[it.get('message') for it in pod['status'].get('conditions', [])]}"
            elif pod["metadata"]["labels"]["test/revision"] != self.revision:
                yield f"{app(pod)} keeps its old pod"
        for workload in self.workloads:
            name = workload["metadata"]["name"]
            nodes = {pod["spec"].get("nodeName") for pod in pods if app(pod) == name}
            if not nodes or (workload["kind"] == "DaemonSet" and nodes | self.apart != set(self.taints)):
                yield f"{name} has no pod on {sorted(set(self.taints) - nodes)}"
        for node in self.taints:
            yield from (f"{node} keeps {key}" for key in (NOT_READY, UNINITIALIZED) if self.has(node, key))


@pytest.fixture(scope="module")
def helm(tool, tmp_path_factory):
    folder = os.environ.get("KEELWRIGHT_CHARTS")
    if not folder:
        pytest.skip("KEELWRIGHT_CHARTS is not set")
    return Helm(tool("helm"), Path(folder), tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="module")
def api(helm, tool, tmp_path_factory):
    with control_plane.start(tool, tmp_path_factory.mktemp("control-plane")) as started:
        yield started


@pytest.fixture(scope="module")
def judge(helm, api):
    """Renders a rehearsal's releases, has each object judged, and gives the workloads for Linux."""
    accepted = set()

    def workloads(rehearsal):
        objects = [item for release in rehearsal.releases for item in helm.objects(release)]
        namespaces = {item["metadata"]["namespace"] for item in objects} - accepted
        for name in namespaces:
            api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            accepted.add(name)
        # Another provider's may have the same name, and a selector that cannot change.
        for item in api.items("/apis/apps/v1/deployments"):
            api.delete(item)
        for item in objects:
            if (text := json.dumps(item)) not in accepted:
                api.apply(item, dryRun="All")
                accepted.add(text)
        found = [rehearsal.patched(item) for item in objects if item["kind"] in WORKLOADS]
        for spec in map(pod_spec, found):
            for container in spec["containers"] + (spec.get("initContainers") or []):
                name, _, tag = (container.get("image") or "").split("@")[0].rpartition(":")
                assert name and tag, f"{container['name']} has the image {container.get('image')!r}"
        assert [key for release in rehearsal.releases for key in helm.unread(release)] == []
        return [it for it in found if (pod_spec(it).get("nodeSelector") or {}).get("kubernetes.io/os") != "windows"]

    return workloads


def comes_up(project, judge, api, file):
    rehearsal = Rehearsal(project, file)
    workloads = judge(rehearsal)
    # The cluster's DNS waits for the cloud controller.
    (controller,) = (pod_spec(it) for it in workloads if it["metadata"]["name"].endswith("cloud-controller-manager"))
    policy = controller.get("dnsPolicy", "ClusterFirst")
    assert policy == "Default" or (policy == "ClusterFirst" and controller.get("hostNetwork"))

    has_network = not any(release.name in ("flannel", "cilium") for release in rehearsal.releases)
    cluster = Cluster(api, rehearsal.nodes, workloads, has_network)
    cluster.roll_out()
    return cluster


@pytest.mark.parametrize("distribution", MINORS)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_drivers_reach_every_pool(project, judge, api, provider, distribution):
    file = cluster_file(provider, distribution, "flannel", taints=MIXED)
    # What these keys add to the values is the same on every distribution.
    comes_up(project, judge, api, file | WALLS if distribution == "kubeadm" else file)


@pytest.mark.parametrize("distribution", MINORS)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_cluster_of_tainted_pools_comes_up_and_takes_a_change(project, judge, api, provider, distribution):
    file = cluster_file(provider, distribution, "cilium", taints=all_tainted(distribution))
    comes_up(project, judge, api, file).roll_out()


@pytest.mark.parametrize("cni", ["flannel", "cilium"])
@pytest.mark.parametrize("families", [slice(0, 2), slice(1, 2)], ids=["dual-stack", "ipv6"])
def test_ipv6_and_a_private_authority(project, judge, api, cni, families):
    file = cluster_file("proxmox", "kubeadm", cni)
    file["provider"]["proxmox"]["tls"] = {"caFile": "ca.pem"}
    file["network"] = {
        "cidr": ["192.168.10.0/24", "fd00:10::/64"],
        "gateway": ["192.168.10.1", "fd00:10::1"],
        "pods": ["10.42.0.0/16", "fd00:42::/56"][families],
        "services": ["10.43.0.0/16", "fd00:43::/112"][families],
    }
    comes_up(project, judge, api, file)


@pytest.mark.parametrize("distribution", MINORS)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_kubernetes_minor(project, judge, provider, distribution):
    for minor in MINORS[distribution]:
        # Only kubeadm takes flannel from a chart, and no network plugin's values name a provider.
        cni = "flannel" if (provider, distribution) == ("hetzner", "kubeadm") else "cilium"
        judge(Rehearsal(project, cluster_file(provider, distribution, cni, minor), minor))


def autoscaled(provider, distribution, cni="flannel", minor=35):
    file = cluster_file(provider, distribution, cni, minor, taints=all_tainted(distribution))
    if distribution == "talos":
        file["distribution"]["talos"]["version"] = "v1.14.2"
    pool = file["pools"][1]
    file["pools"].append({"name": "burst", "machine": pool["machine"], "taints": pool["taints"]})
    file["pools"][2] |= {"autoscale": {"min": 1, "max": 3}, "labels": {"example.com/for": "batch"}}
    return file


@pytest.mark.parametrize("distribution", MINORS)
@pytest.mark.parametrize("provider", ["hetzner", "azure"])
def test_the_autoscaler_runs_and_drivers_reach_its_nodes(project, judge, api, provider, distribution):
    cluster = comes_up(project, judge, api, autoscaled(provider, distribution))
    assert "cluster-autoscaler" in [it["metadata"]["name"] for it in cluster.workloads]
    cluster.roll_out()


@pytest.mark.parametrize("minor", [34, 35, 36, 37])
def test_the_autoscalers_source_reads_each_of_its_settings(project, helm, minor):
    if not (sources := os.environ.get("KEELWRIGHT_SOURCES")):
        pytest.skip("KEELWRIGHT_SOURCES is not set")
    rehearsal = Rehearsal(project, autoscaled("hetzner", "k3s", "cilium", minor), minor)
    (release,) = (it for it in rehearsal.releases if it.name == "cluster-autoscaler")
    (container,) = (pod_spec(it)["containers"][0] for it in helm.objects(release) if it["kind"] == "Deployment")
    tag = "cluster-autoscaler-" + container["image"].rpartition(":v")[2]

    def source(path):
        return run("git", "-C", Path(sources) / "autoscaler", "show", f"{tag}:cluster-autoscaler/{path}").stdout

    flags, manager = source("config/flags/flags.go"), source("cloudprovider/hetzner/hetzner_manager.go")
    given = {it[2:].partition("=")[0] for it in container["command"][1:]}
    of_klog = {"v", "logtostderr", "stderrthreshold"}
    assert {it for it in given - of_klog if f'"{it}"' not in flags} == set()
    assert {"nodes", "enforce-node-group-min-size", "startup-taint"} <= given
    variables = {it["name"] for it in container["env"] if it["name"].startswith("HCLOUD")}
    assert len(variables) > 5 and variables <= set(re.findall(r'Getenv\("(\w+)"', manager))

    def fields(name):
        # Go matches a field's name in any case.
        body = manager.split(f"type {name} struct {{")[1].split("}")[0]
        return set(re.findall(r"^\t(\w+)", body.lower(), re.MULTILINE))

    config = json.loads(
        base64.b64decode(rehearsal.objects["Secret/kube-system/cluster-autoscaler"]["data"]["config.json"])
    )
    ((group, node),) = config["nodeConfigs"].items()
    for keys, name in [(config, "ClusterConfig"), (node, "NodeConfig"), (node["imagesForArch"], "ImageList")]:
        assert {it.lower() for it in keys} <= fields(name)
    assert f"--nodes=1:3:cx23:nbg1:{group}" in container["command"]


@pytest.mark.parametrize("provider", ["hetzner", "proxmox"])
def test_storage_drivers_keep_off_existing_machines(project, judge, api, provider):
    file = cluster_file(provider, "k3s", "cilium")
    metal = {"name": "metal", "provider": "existing", "nodes": [{"name": "gpu", "addresses": ["192.168.10.200"]}]}
    if provider == "hetzner":
        metal |= {"vswitch": 1, "subnet": "10.0.200.0/24", "nodes": [{"name": "gpu", "addresses": ["10.0.200.2"]}]}
    file["pools"].append(metal)
    rehearsal = Rehearsal(project, file)
    cluster = Cluster(api, rehearsal.nodes, judge(rehearsal), has_network=False, apart={"gpu"})
    cluster.roll_out()
    drivers = {it["spec"]["nodeName"] for it in api.items("/api/v1/pods") if "csi" in app(it)}
    assert drivers == {"charts-control-01"}


def test_a_value_that_no_template_reads_is_noticed(helm):
    values = json.dumps({"podCidr": "10.42.0.0/16", "podCIDR": "10.42.0.0/16"})
    assert helm.unread(Release("flannel", "kube-flannel", "", 34, values)) == ["flannel.podCIDR"]
