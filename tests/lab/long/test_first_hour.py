"""What a user meets in the first hour: charts, traffic, volumes and an upgrade, in one cluster."""

import json
from pathlib import Path

import pytest

from internet import CHARTS, serving
from lab import Project, etcd_members, eventually, hetzner, machines, on, run
from polling import polling

CLUSTER = """\
version: 1
name: long
provider:
  hetzner: {location: nbg1}
distribution:
  kubeadm: {version: v1.33.4}
access:
  allow: [198.19.255.10/32]
api: {open: true}
addons: {cni: none, cloudController: false, storage: false}
pools:
  - {name: control, role: controlPlane, count: 3, machine: {type: cx23}, loadBalancer: {}}
  - name: worker
    count: 2
    machine: {type: cx23}
    loadBalancer:
      ports: [{port: 80, targetPort: 30080}]
"""
CONTROL_PLANES = ["long-control-01", "long-control-02", "long-control-03"]
WORKERS = ["long-worker-01", "long-worker-02"]


@pytest.fixture(scope="module")
def project():
    with serving(Path(__file__).parent / "charts"):
        yield Project("long", CLUSTER)


def set_chart(project, namespace="web", **values):
    chart = {"name": "web", "repository": CHARTS, "version": "1.0.0", "namespace": namespace, "values": values}
    project.change(lambda file: file["addons"].update(charts=[chart]))


def set_volumes(project, *volumes):
    project.change(lambda file: file["pools"][1].update(volumes=volumes))


def route_pods(project):
    """Stands in for a network plugin: routes to each node's bridge, on the nodes and in the cloud."""
    for node in project.get("nodes")["items"]:
        name, pods = node["metadata"]["name"], node["spec"]["podCIDR"]
        [address] = [it["address"] for it in node["status"]["addresses"] if it["type"] == "InternalIP"]
        [route] = json.loads(run("ip", "-json", "route", "show", "table", "100", address))
        run("ip", "route", "replace", pods, "via", address, "dev", route["dev"], "table", "100")
        for other in set(machines()) - {name}:
            on(other, f"ip route replace {pods} via 10.0.0.1")


def web_url():
    [balancer] = [it for it in hetzner("GET", "/load_balancers")["load_balancers"] if "worker" in it["name"]]
    return f"http://{balancer['public_net']['ipv4']['ip']}/"


def greeting():
    return run("curl", "--silent", "--fail", "--max-time", "10", web_url()).strip()


def assert_version(project, version):
    for node in project.get("nodes")["items"]:
        assert node["status"]["nodeInfo"]["kubeletVersion"] == f"v{version}"
    for name in machines():
        assert on(name, "dpkg-query -Wf '${Version} ' kubeadm kubectl kubelet").split() == [f"{version}-1.1"] * 3
        assert on(name, "apt-mark showhold").split() == ["kubeadm", "kubectl", "kubelet"]
    for name in CONTROL_PLANES:
        assert on(name, "/proc/$(pgrep -x kube-apiserver)/exe --version") == f"Kubernetes v{version}"


def test_kubernetes_is_installed_from_its_packages_and_a_chart_by_helm(project):
    set_chart(project)
    project.apply()
    assert_version(project, "1.33.4")
    assert project.get("--namespace=web", "deployment", "web")["status"]["readyReplicas"] == 2


def test_a_pod_reaches_one_on_another_node_and_a_service_by_name(project):
    route_pods(project)
    placement = {"nodeName": CONTROL_PLANES[0], "terminationGracePeriodSeconds": 0}
    project.kubectl(
        "run", "client", "--image=registry.k8s.io/pause:3.10.1", f"--overrides={json.dumps({'spec': placement})}"
    )
    project.kubectl("wait", "pod/client", "--for=condition=Ready", "--timeout=5m")
    pods = project.get("--namespace=web", "pods")["items"]
    assert {pod["spec"]["nodeName"] for pod in pods} <= set(WORKERS)
    for host in [*(pod["status"]["podIP"] for pod in pods), "web.web.svc.cluster.local"]:
        fetch = ["exec", "client", "--", "timeout", "5", "wget", "-qO-", f"http://{host}/"]
        eventually(lambda fetch=fetch: project.kubectl(*fetch) == "hello\n", 90)
    project.kubectl("delete", "pod", "client")
    assert greeting() == "hello"


def test_new_values_reach_the_pods(project):
    set_chart(project, greeting="changed")
    project.apply()
    assert greeting() == "changed"


def test_a_release_that_helm_fails_on_fails_the_apply(project):
    set_chart(project, nodePort=1)
    error = project.refusal("apply", "--yes")
    assert "the Job keelwright-web-" in error
    assert "provided port is not in the valid range" in error


def test_pods_that_do_not_start_fail_the_apply_until_the_values_are_mended(project):
    set_chart(project, program="missing", deadline=15)
    assert "the add-on web does not start" in project.refusal("apply", "--yes")
    assert [it["name"] for it in project.json("plan")["changes"]] == ["web"]

    set_chart(project, greeting="mended")
    project.apply()
    assert greeting() == "mended"
    assert project.apply() == []


def test_a_chart_moves_to_another_namespace(project):
    set_chart(project, namespace="moved")
    project.apply()
    assert project.get("--namespace=web", "deployments,services,secrets")["items"] == []
    eventually(lambda: greeting() == "hello", 30)


@pytest.fixture(scope="module")
def upgrade(project):
    """What two clients have met while the cluster was upgraded."""
    server, tls = project.api_client()
    project.change(lambda file: file["distribution"]["kubeadm"].update(version="v1.34.3"))

    with polling(f"{server}/api/v1/namespaces/default", lambda: tls) as api, polling(web_url()) as web:
        project.apply()
    return {"the API": api, "the Deployment": web}


def test_the_cluster_is_upgraded_across_a_minor(project, upgrade, capsys):
    with capsys.disabled():
        for name, tally in upgrade.items():
            print(f"\n{len(tally.failures)} of {tally.requests} requests to {name} failed", *tally.failures, sep="\n")
    assert_version(project, "1.34.3")
    assert etcd_members(CONTROL_PLANES[0]) == CONTROL_PLANES
    assert project.apply() == []


def test_no_request_fails_during_the_upgrade(upgrade):
    assert [tally.failures for tally in upgrade.values()] == [[], []]
    assert all(tally.requests > 100 for tally in upgrade.values())


DATA = {"name": "data", "size": "10GiB", "format": "ext4"}
# Growing a mounted ext4 takes a capability that the host may not have.
LOGS = {"name": "logs", "size": "10GiB", "format": "xfs"}


def test_volumes_are_formatted_and_mounted_by_uuid(project):
    set_volumes(project, DATA, LOGS)
    project.apply()
    for name in WORKERS:
        for volume in [DATA, LOGS]:
            path = f"/mnt/{volume['name']}"
            kind, uuid = on(
                name, f"findmnt -no FSTYPE {path}; blkid -po value -s UUID $(findmnt -no SOURCE {path})"
            ).split()
            assert kind == volume["format"]
            assert on(name, f"findmnt --fstab -no SOURCE {path}") == f"UUID={uuid}"
            on(name, f"echo {name} >{path}/kept")


def test_a_file_system_grows_with_its_volume(project):
    set_volumes(project, DATA, LOGS | {"size": "12GiB"})
    project.apply()
    assert on(WORKERS[0], "df -BG --output=size /mnt/logs").split()[1] == "12G"


def test_a_rebuilt_node_gets_its_data_back(project):
    on(WORKERS[0], "touch /root/old")
    project.keelwright("replace", WORKERS[0], "--yes")
    assert on(WORKERS[0], "test ! -e /root/old; cat /mnt/data/kept /mnt/logs/kept").split() == [WORKERS[0]] * 2
    assert project.apply() == []


def test_one_volume_moves_and_another_is_unmounted_before_it_goes(project):
    set_volumes(project, DATA | {"mount": "/srv/data"})
    project.keelwright("apply", "--yes", "--delete-volumes")
    for name in WORKERS:
        assert on(name, "cat /srv/data/kept") == name
        assert on(name, "cat /etc/fstab /proc/mounts | grep -c /mnt/ || true") == "0"
    assert len(hetzner("GET", "/volumes")["volumes"]) == len(WORKERS)


def test_a_chart_that_leaves_the_file_is_uninstalled(project):
    project.change(lambda file: file["addons"].pop("charts"))
    project.apply()
    assert project.get("--namespace=moved", "deployments,services,secrets")["items"] == []


def test_destroy_leaves_nothing(project):
    project.keelwright("destroy", "--yes", "--delete-volumes")
    assert machines() == []
    assert hetzner("GET", "/volumes")["volumes"] == []
