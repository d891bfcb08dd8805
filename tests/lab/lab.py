"""What the lab's tests act with: an operator's folder, and the machines seen from behind."""

import base64
import json
import os
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

LAB = Path(os.environ["LAB"])
CLOUD: dict[str, str] = json.loads((LAB / "cloud.json").read_text())
# Every wait ends as soon as it can. The deadlines allow for a busy host with two cores.
DEADLINE = 1800


def run(*command: str | Path, stdin: str | None = None) -> str:
    """The output of a command that has to succeed."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def eventually(check: Callable[[], object], seconds: float = 300) -> None:
    """Waits until `check` neither fails an assertion nor returns False."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            assert check() is not False, f"still not so after {seconds} s"
            return
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)


def machines() -> list[str]:
    """The machines that are powered on."""
    return sorted(pid.parent.name for pid in LAB.glob("machines/*/pid") if pid.stat().st_size)


def on(machine: str, script: str) -> str:
    """Runs a script as root on a machine, by the lab's back door instead of SSH."""
    return run("machine", "exec", machine, "sh", "-ec", script).strip()


def hetzner(method: str, path: str, body: object = None) -> Any:
    """Calls the cloud's API behind Keelwright's back."""
    headers = {"Authorization": f"Bearer {CLOUD['HCLOUD_TOKEN']}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(CLOUD["HCLOUD_ENDPOINT"] + path, data, headers, method=method)
    with urllib.request.urlopen(request, timeout=DEADLINE) as reply:
        return json.load(reply)


class Project:
    """An operator's folder with one cluster file. It lasts as long as the lab."""

    def __init__(self, name: str, cluster: str) -> None:
        self.folder = LAB / "projects" / name
        self.file = self.folder / "cluster.yaml"
        if not self.folder.exists():
            self.folder.mkdir(parents=True)
            self.file.write_text(cluster)

    def edit(self, old: str, new: str) -> None:
        text = self.file.read_text()
        assert old in text
        self.file.write_text(text.replace(old, new))

    def change(self, edit: Callable[[Any], object]) -> None:
        file = yaml.safe_load(self.file.read_text())
        edit(file)
        self.file.write_text(json.dumps(file))

    @contextmanager
    def running(self, *arguments: str, **options: Any) -> Iterator["subprocess.Popen[str]"]:
        """Starts keelwright, and sends it SIGKILL if it is still running at the end."""
        command = [os.environ["KEELWRIGHT_BIN"], *arguments]
        environment = os.environ | CLOUD
        with subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def keelwright(self, *arguments: str) -> str:
        """The output of a command that has to succeed. Its progress goes to the test's log."""
        with self.running(*arguments, stdout=subprocess.PIPE) as process:
            output, _ = process.communicate(timeout=DEADLINE)
        assert process.returncode == 0, f"keelwright {arguments} exited with {process.returncode}:\n{output}"
        return output

    def refusal(self, *arguments: str) -> str:
        """The errors of a command that has to fail."""
        with self.running(*arguments, stderr=subprocess.PIPE) as process:
            _, errors = process.communicate(timeout=DEADLINE)
        assert process.returncode == 1, f"keelwright {arguments} exited with {process.returncode}:\n{errors}"
        return errors

    def json(self, *arguments: str) -> Any:
        return json.loads(self.keelwright(*arguments, "-o", "json"))

    def apply(self) -> Any:
        """Applies the file, and returns the changes that were made."""
        return self.json("apply", "--yes")["changes"]

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        """Real kubectl, with the kubeconfig that Keelwright issued at its first use."""
        kubeconfig = self.folder / "kubeconfig"
        if not kubeconfig.exists():
            kubeconfig.write_text(self.keelwright("kubeconfig"))
        return run("kubectl", "--kubeconfig", kubeconfig, *arguments, stdin=stdin)

    def api_client(self) -> tuple[str, ssl.SSLContext]:
        """The API's URL, and the credentials of a new kubeconfig."""
        config = yaml.safe_load(self.keelwright("kubeconfig"))
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        identity = self.folder / "admin.pem"
        identity.write_bytes(b"".join(base64.b64decode(user[f"client-{it}-data"]) for it in ["certificate", "key"]))
        tls.load_cert_chain(identity)
        return cluster["server"], tls

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def nodes(self) -> dict[str, bool]:
        """Whether each Node is Ready."""
        return {
            node["metadata"]["name"]: any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in node["status"]["conditions"]
            )
            for node in self.get("nodes")["items"]
        }


def etcdctl(control_plane: str, arguments: str) -> str:
    """Runs etcd's own client, in the container of a member."""
    return on(
        control_plane,
        f"""cd /etc/kubernetes/pki/etcd
        container=$(ctr -n k8s.io containers list -q 'labels."io.kubernetes.container.name"==etcd' |
            grep -Fx "$(ctr -n k8s.io tasks list | awk '$3 == "RUNNING" {{ print $1 }}')")
        ctr -n k8s.io tasks exec --exec-id "list$$" "$container" etcdctl {arguments} --write-out=json \
            --cacert "$PWD/ca.crt" --cert "$PWD/peer.crt" --key "$PWD/peer.key" """,
    )


def etcd_members(control_plane: str) -> list[str]:
    """The voting members."""
    members = json.loads(etcdctl(control_plane, "member list"))["members"]
    return sorted(member.get("name", "") for member in members if not member.get("isLearner"))


def stored_secret(control_plane: str, name: str) -> str:
    """A Secret of the default namespace, as etcd holds it."""
    [entry] = json.loads(etcdctl(control_plane, f"get /registry/secrets/default/{name}"))["kvs"]
    return base64.b64decode(entry["value"]).decode("latin-1")
