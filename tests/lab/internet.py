"""What machines find outside: a name server, Kubernetes' apt repositories, charts and S3."""

import functools
import http.server
import json
import os
import re
import shutil
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lab import LAB, eventually, run

IMAGE = Path(os.environ["LAB_IMAGE"])
SITE = LAB / "site"
# The image's resolver, and Hetzner's, which nodes are given.
ADDRESS = "192.0.2.53"
RESOLVERS = [ADDRESS, "185.12.64.1", "185.12.64.2"]
CHARTS = "https://charts.example.com"
S3 = f"http://{ADDRESS}:8333"
ZONE = f""". {{
    bind {" ".join(RESOLVERS)}
    hosts {{
        {ADDRESS} pkgs.k8s.io charts.example.com
    }}
}}
"""


class Files(http.server.SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        # The repositories of all minor versions have one key, also those that the lab lacks.
        return super().translate_path(re.sub(r"v1\.\d+(?=/deb/Release\.key$)", "v1.34", path))

    def log_message(self, format: str, *args: object) -> None:
        pass


def publish_charts(folder: Path) -> None:
    helm = IMAGE / "helm"
    run(helm, "package", "--destination", SITE, *folder.iterdir())
    run(helm, "repo", "index", SITE)


@contextmanager
def serving(charts: Path) -> Iterator[None]:
    SITE.mkdir()
    (SITE / "core:").symlink_to(IMAGE / "site/core:")
    publish_charts(charts)
    for address in RESOLVERS:
        run("ip", "address", "replace", address, "dev", "lo")
    (LAB / "Corefile").write_text(ZONE)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(IMAGE / "site.pem")
    with (
        subprocess.Popen(["coredns", "-quiet", "-conf", LAB / "Corefile"]) as names,
        http.server.ThreadingHTTPServer((ADDRESS, 443), functools.partial(Files, directory=str(SITE))) as server,
    ):
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            names.kill()
            shutil.rmtree(SITE)


@contextmanager
def serving_s3(bucket: str, access_key: str, secret_key: str) -> Iterator[Callable[[], list[str]]]:
    """SeaweedFS with one empty bucket. It gives a way to list that."""
    home = LAB / "s3"
    home.mkdir(exist_ok=True)
    credentials = [{"accessKey": access_key, "secretKey": secret_key}]
    users = {"identities": [{"name": "lab", "credentials": credentials, "actions": ["Admin"]}]}
    (home / "users.json").write_text(json.dumps(users))
    options = [f"-dir={home}", f"-ip={ADDRESS}", "-master.volumeSizeLimitMB=64", f"-s3.config={home}/users.json"]
    remote = f":s3,endpoint='{S3}',access_key_id={access_key},secret_access_key={secret_key}:{bucket}"
    with (
        (home / "log").open("w") as log,
        subprocess.Popen([IMAGE / "weed", "server", "-s3", *options], stdout=log, stderr=log) as server,
    ):
        try:
            eventually(lambda: run(IMAGE / "rclone", "mkdir", remote))
            yield lambda: sorted(run(IMAGE / "rclone", "lsf", "--recursive", "--files-only", remote).split())
        finally:
            server.kill()
