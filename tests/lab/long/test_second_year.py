"""What comes later: certificates, keys, updates, and a backup that has taken itself."""

import functools
import os
import shutil
from pathlib import Path

import pytest

from internet import S3, serving, serving_s3
from lab import LAB, Project, etcd_members, eventually, hetzner, machines, on, run, stored_secret
from polling import polling

CLUSTER = """\
version: 1
name: year
provider:
  hetzner: {location: nbg1}
distribution:
  kubeadm: {version: v1.34.3}
access:
  allow: [198.19.255.10/32]
api: {open: true}
addons: {cni: none, cloudController: false, storage: false}
pools:
  - {name: control, role: controlPlane, count: 1, machine: {type: cx23}, loadBalancer: {}}
  - {name: worker, count: 1, machine: {type: cx23}}
"""
CONTROL, WORKER = "year-control-01", "year-worker-01"
BUCKET = {"bucket": "backups", "accessKey": "lab", "secretKey": "only-for-the-lab"}


@pytest.fixture(scope="module")
def project():
    with serving(Path(__file__).parent / "charts"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOPS_AGE_KEY_FILE", str(LAB / "identity.txt"))
        yield Project("year", CLUSTER)


@pytest.fixture(scope="module")
def stored(project):
    with serving_s3(*BUCKET.values()) as listing:
        yield listing


def checked(project):
    with project.running("status", "--check") as status:
        return status.wait()


def assert_well(project):
    eventually(lambda: project.nodes() == dict.fromkeys(machines(), True))
    project.keelwright("plan", "--check")
    eventually(lambda: checked(project) == 0, 90)


def shorten_certificates(life):
    on(
        CONTROL,
        f"""sed '/^kind: ClusterConfiguration/a certificateValidityPeriod: {life}' /etc/keelwright/applied.yaml >/root/short.yaml
        kubeadm certs renew all --config /root/short.yaml""",
    )


def assert_long_lived(project):
    certificates = project.json("status")["certificates"]
    assert len(certificates) > 15 and all(it["daysLeft"] > 360 for it in certificates)
    assert on(CONTROL, "kubeadm certs check-expiration | grep -c ' 364d '") == "11"
    assert_well(project)


def rotate(project, what):
    """Returns the kubeconfig from before."""
    project.nodes()
    old = (project.folder / "kubeconfig").rename(project.folder / "old.kubeconfig")
    assert Path(project.folder, project.json("rotate", what, "--yes")["snapshot"]).stat().st_size
    assert_well(project)
    return old


def test_a_new_cluster_is_well(project):
    run("age-keygen", "--output", LAB / "identity.txt")
    recipient = run("age-keygen", "-y", LAB / "identity.txt").strip()
    project.change(lambda file: file.update(secrets={"recipients": [recipient]}))
    project.apply()
    project.kubectl("create", "configmap", "kept", "--from-literal=answer=42")
    project.kubectl("create", "secret", "generic", "kept", "--from-literal=key=plain")
    assert_long_lived(project)


def test_apply_renews_short_lived_certificates(project):
    shorten_certificates("140s")
    assert checked(project) == 3
    assert [it["name"] for it in project.apply()] == [CONTROL]
    assert_long_lived(project)


def test_a_cluster_whose_certificates_have_expired_is_brought_back(project):
    shorten_certificates("1s")
    on(CONTROL, "sleep 2; pkill -9 -x etcd; pkill -9 -x kube-apiserver")
    eventually(lambda: bool(on(CONTROL, "pgrep -x etcd && pgrep -x kube-apiserver")))
    with pytest.raises(AssertionError):
        project.kubectl("get", "nodes", "--request-timeout=5s")

    project.keelwright("rotate", "certificates", "--yes")

    assert_long_lived(project)


def test_the_old_ssh_key_is_refused(project):
    def log_in(folder, machine):
        return run("ssh", "-F", project.folder / folder / "ssh_config", "-oBatchMode=yes", machine, "hostname")

    project.keelwright("render", "--dir", "before")
    assert log_in("before", WORKER) == f"{WORKER}\n"

    rotate(project, "ssh")

    project.keelwright("render", "--dir", "after")
    assert [log_in("after", it).strip() for it in machines()] == machines()
    with pytest.raises(AssertionError, match="HOST IDENTIFICATION HAS CHANGED"):
        log_in("before", WORKER)
    shutil.copy(next(project.folder.glob("before/**/id_ed25519")), next(project.folder.glob("after/**/id_ed25519")))
    shutil.copy(
        next(project.folder.glob("before/**/id_ed25519.pub")), next(project.folder.glob("after/**/id_ed25519.pub"))
    )
    for machine in machines():
        with pytest.raises(AssertionError, match=r"Permission denied \(publickey"):
            log_in("after", machine)


def test_the_administrators_old_group_loses_its_rights(project):
    old = rotate(project, "tokens")
    with pytest.raises(AssertionError, match="Forbidden"):
        run("kubectl", "--kubeconfig", old, "get", "nodes")


def test_secrets_are_stored_with_a_new_key(project):
    def key_name():
        return stored_secret(CONTROL, "kept").split(":")[4]

    before = key_name()
    rotate(project, "encryption")
    assert key_name() != before
    assert project.get("secret", "kept")["data"] == {"key": "cGxhaW4="}


def test_a_service_accounts_old_token_is_refused(project):
    def who(token):
        server, _ = project.api_client()
        options = [f"--server={server}", "--insecure-skip-tls-verify", f"--token={token}"]
        return run("kubectl", f"--kubeconfig={os.devnull}", *options, "auth", "whoami")

    old = project.kubectl("create", "token", "default", "--duration=24h").strip()
    assert "system:serviceaccount:default:default" in who(old)
    rotate(project, "service-accounts")
    with pytest.raises(AssertionError, match="Unauthorized"):
        who(old)
    assert "system:serviceaccount:default:default" in who(project.kubectl("create", "token", "default").strip())


OFFER = """mkdir -p /srv/apt /root/kernel/DEBIAN; cd /root
for version in 1 2; do
  printf 'Package: lab-kernel\\nVersion: %s\\nArchitecture: all\\nMaintainer: lab\\nDescription: none\\n' $version \\
    >kernel/DEBIAN/control
  dpkg-deb --build kernel /srv/apt/kernel.deb
  [ $version = 2 ] || dpkg --install /srv/apt/kernel.deb
  printf '#!/bin/sh\\ntouch /run/reboot-required\\n' | install /dev/stdin kernel/DEBIAN/postinst
done
cd /srv/apt
(dpkg-deb --field kernel.deb; echo Filename: kernel.deb; stat -c 'Size: %s' kernel.deb
  echo SHA256: $(sha256sum <kernel.deb | cut -c-64)) >Packages
echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list.d/lab.list"""


def boots():
    return [on(it, "cat /proc/sys/kernel/random/boot_id") for it in [CONTROL, WORKER]]


def test_patch_reboots_only_the_node_that_needs_it(project):
    on(WORKER, OFFER)
    before = boots()
    project.keelwright("patch", "--yes")
    assert on(WORKER, "dpkg-query -Wf '${Version}' lab-kernel") == "2"
    assert [now != then for now, then in zip(boots(), before, strict=True)] == [False, True]
    assert_well(project)


def test_a_control_plane_reboots(project):
    before = boots()
    project.keelwright("reboot", "control", "--yes")
    assert [now != then for now, then in zip(boots(), before, strict=True)] == [True, False]
    assert_well(project)


def test_backups_take_themselves_and_only_the_newest_are_kept(project, stored):
    backups = {"schedule": "* * * * *", "keep": 1, "s3": {"endpoint": S3, **BUCKET}}
    project.change(lambda file: file.update(backups=backups))
    project.apply()
    eventually(lambda: stored() != [])
    first = stored()[0]
    eventually(lambda: len(names := stored()) == 1 and names != [first])
    assert first.endswith(".snapshot.age")
    assert project.json("status")["backup"]["ageSeconds"] < 180
    project.change(lambda file: file["backups"].update(schedule="0 0 29 2 *"))
    project.change(lambda file: file["pools"][0].update(count=3))
    project.apply()


def test_no_request_fails_while_the_authorities_are_rotated(project, stored, capsys):
    secrets = project.folder / "cluster.secrets.yaml.age"
    # As the manual says, a client fetches its kubeconfig again in each phase.
    client = functools.cache(lambda _phase: project.api_client())
    server, _ = client(None)

    with polling(f"{server}/api/v1/namespaces/default", lambda: client(secrets.read_bytes())[1]) as api:
        old = rotate(project, "ca")

    with capsys.disabled():
        print(f"\n{len(api.failures)} of {api.requests} requests failed", *api.failures, sep="\n")
    with pytest.raises(AssertionError, match="unknown authority"):
        run("kubectl", "--kubeconfig", old, "get", "nodes")
    with pytest.raises(AssertionError, match=r"Unauthorized|provide credentials"):
        run("kubectl", "--kubeconfig", old, "--insecure-skip-tls-verify", "get", "nodes")
    assert len(etcd_members(CONTROL)) == 3
    assert api.failures == [] and api.requests > 100


def test_a_backup_from_before_that_is_restored_onto_fresh_machines(project, stored):
    project.kubectl("delete", "configmap", "kept")
    for server in hetzner("GET", "/servers")["servers"]:
        hetzner("DELETE", f"/servers/{server['id']}")
    eventually(lambda: hetzner("GET", "/servers")["servers"] == [] == machines())
    project.change(lambda file: file["pools"][0].update(count=1))

    project.keelwright("restore", "--s3", "--yes")

    assert_well(project)
    assert machines() == [CONTROL, WORKER]
    assert project.get("configmap", "kept")["data"] == {"answer": "42"}
    assert project.get("secret", "kept")["data"] == {"key": "cGxhaW4="}


def test_destroy_leaves_the_backups(project, stored):
    project.keelwright("destroy", "--yes")
    assert machines() == [] != stored()
