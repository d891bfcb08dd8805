#!/usr/bin/env python3
"""Builds the smallest cluster on a cloud, verifies it and destroys it, also after a failure.

With --real it makes billed resources with the credentials in your environment. The cluster gets a
random name and a folder of its own, so that no cluster of yours is touched.
"""

import argparse
import base64
import contextlib
import http.client
import json
import os
import re
import secrets
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

DISTRIBUTIONS = {
    "k3s": {"version": "v1.37.1+k3s1"},
    "kubeadm": {"version": "v1.37.1"},
    "talos": {"version": "v1.14.2", "kubernetes": "v1.37.1"},
}


class Failure(Exception):
    """A step that did not go as it should."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def read_arguments() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    mode = shared.add_mutually_exclusive_group(required=True)
    mode.add_argument("--real", action="store_true", help="use your account, and pay for it")
    mode.add_argument("--sandbox", action="store_true", help="rehearse the test, with no account")
    shared.add_argument("--distribution", choices=DISTRIBUTIONS, default="k3s")

    cloud = argparse.ArgumentParser(add_help=False, parents=[shared])
    cloud.add_argument("--allow", required=True, help="this machine's public address")

    parser = argparse.ArgumentParser(description=__doc__, epilog="KEELWRIGHT_BIN names a binary that is not in PATH.")
    providers = parser.add_subparsers(dest="provider", required=True)

    hetzner = providers.add_parser("hetzner", parents=[cloud], allow_abbrev=False)
    hetzner.add_argument("--location", default="nbg1")
    hetzner.add_argument("--type", default="cx23", help="the server type")

    azure = providers.add_parser("azure", parents=[cloud], allow_abbrev=False)
    azure.add_argument("--subscription", required=True)
    azure.add_argument("--location", default="westus2")
    azure.add_argument("--type", default="Standard_D2s_v5", help="the machine size")

    proxmox = providers.add_parser("proxmox", parents=[shared], allow_abbrev=False)
    proxmox.add_argument("--endpoint", required=True, help="such as https://pve1.example.com:8006")
    proxmox.add_argument("--ca-file", type=Path, help="pve-root-ca.pem, if Proxmox signed its own certificate")
    proxmox.add_argument("--location", required=True, help="the host")
    proxmox.add_argument("--storage", default="local-lvm")
    proxmox.add_argument("--image-storage", default="local")
    proxmox.add_argument("--bridge", default="vmbr0")
    proxmox.add_argument("--cidr", required=True, help="the bridge's network")
    proxmox.add_argument("--gateway", required=True)
    proxmox.add_argument("--address", required=True, help="an unused address for the node")
    return parser.parse_args()


def smallest_cluster(name: str, node: dict[str, Any], given: argparse.Namespace) -> dict[str, Any]:
    provider: dict[str, Any] = {"location": given.location}
    cluster: dict[str, Any] = {
        "version": 1,
        "name": name,
        "provider": {given.provider: provider},
        "distribution": {given.distribution: DISTRIBUTIONS[given.distribution]},
    }
    if given.provider == "proxmox":
        provider |= {"endpoint": given.endpoint, "storage": given.storage, "imageStorage": given.image_storage}
        if given.ca_file:
            provider["tls"] = {"caFile": str(given.ca_file.resolve())}
        cluster["network"] = {"cidr": given.cidr, "gateway": given.gateway, "bridge": given.bridge}
        node = node | {"addresses": [given.address]}
    else:
        if given.provider == "azure":
            provider["subscription"] = given.subscription
        cluster["access"] = {"allow": [given.allow]}
        node = node | {"machine": {"type": given.type}}
    return cluster | {"pools": [{"name": "control", "role": "controlPlane", "nodes": [node]}]}


class Project:
    """The binary under test, in the cluster's folder."""

    def __init__(self, binary: str, folder: Path, is_rehearsal: bool) -> None:
        self.command = [binary, "--sandbox"] if is_rehearsal else [binary]
        self.folder = folder
        self.is_rehearsal = is_rehearsal

    def run(self, *arguments: str) -> str:
        print("==> keelwright", *arguments, file=sys.stderr)
        command = [*self.command, *arguments]
        done = subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=False)
        require(done.returncode == 0, f"`{arguments[0]}` exited with {done.returncode}")
        return done.stdout

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "-o", "json"))

    @contextlib.contextmanager
    def connect(self, server: str, tls: ssl.SSLContext) -> Iterator[http.client.HTTPSConnection]:
        """A connection to the server, which in a rehearsal goes through the sandbox's proxy."""
        if not self.is_rehearsal:
            yield http.client.HTTPSConnection(server, context=tls, timeout=60)
            return
        command = [*self.command, "sandbox", "serve", "-o", "json"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as sandbox:
            try:
                assert sandbox.stdout
                proxy = urlsplit(json.loads(sandbox.stdout.readline())["proxy"]).netloc
                connection = http.client.HTTPSConnection(proxy, context=tls, timeout=60)
                connection.set_tunnel(server)
                yield connection
            finally:
                sandbox.terminate()


def nodes_by_kubeconfig(project: Project) -> list[str]:
    """Asks the API with a client that is not Keelwright's."""
    fields = dict(re.findall(r'([a-z-]+): "?([^\s"]+)', project.run("kubeconfig")))
    authority, certificate, key = (
        base64.b64decode(fields[f"{name}-data"]).decode()
        for name in ("certificate-authority", "client-certificate", "client-key")
    )
    identity = project.folder / "admin.pem"
    identity.write_text(certificate + key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=authority)
    tls.load_cert_chain(identity)
    with project.connect(urlsplit(fields["server"]).netloc, tls) as connection:
        connection.request("GET", "/api/v1/nodes")
        reply = connection.getresponse()
        require(reply.status == 200, f"the API answered the kubeconfig with {reply.status}")
        return [node["metadata"]["name"] for node in json.load(reply)["items"]]


def verify(project: Project, node: str) -> None:
    status = project.json("status")
    ready = [each["name"] for each in status["nodes"] if each["ready"]]
    require(ready == [node], f"the Ready nodes are {ready}")
    require(status["etcdMembers"] == [node], f"etcd's members are {status['etcdMembers']}")
    listed = nodes_by_kubeconfig(project)
    require(listed == [node], f"the API lists the nodes {listed}")
    changes = project.json("plan")["changes"]
    require(not changes, f"a second plan has changes: {changes}")


def destroy(project: Project) -> None:
    """Destroys twice: the second run finds what the first has missed."""
    project.json("destroy", "--delete-volumes", "--yes")
    again = project.json("destroy", "--delete-volumes", "--yes")
    # Images are shared between clusters, so that they stay.
    left = again["changes"] + [kept for kept in again["kept"] if kept["kind"] != "image"]
    require(not left, f"`destroy` left {left}")
    for image in again["kept"]:
        print(f"The image {image['name']} stays: delete it if no cluster needs it.")


def main() -> None:
    given = read_arguments()
    binary = shutil.which(os.environ.get("KEELWRIGHT_BIN", "keelwright"))
    if binary is None:
        sys.exit("there is no keelwright in PATH or KEELWRIGHT_BIN")
    name = f"live-{secrets.token_hex(3)}"
    node = f"{name}-1"
    folder = Path(tempfile.mkdtemp(prefix=f"keelwright-{name}-"))
    (folder / "cluster.yaml").write_text(json.dumps(smallest_cluster(name, {"name": node}, given), indent=2))
    project = Project(os.path.abspath(binary), folder, given.sandbox)
    print(f"The files of {name} are in {folder} until it is known to be gone.", flush=True)

    # Ctrl-C stops the step under way, which then fails, and leaves this program to clean up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)

    # Nothing exists before `apply`, so that there is nothing to destroy if this fails.
    try:
        project.json("plan")
    except Failure:
        shutil.rmtree(folder)
        raise
    try:
        project.json("apply", "--yes")
        verify(project, node)
    finally:
        try:
            destroy(project)
        except Failure:
            print(f"{name} may still be billed: run `keelwright destroy` in {folder}.", file=sys.stderr)
            raise
        shutil.rmtree(folder)
    print(f"PASSED: {given.distribution} on {given.provider}{', simulated' if given.sandbox else ''}")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")
