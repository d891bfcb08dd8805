"""What machines find outside: a name server, Kubernetes' apt repositories and a chart repository."""

import functools
import http.server
import os
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab import LAB, run

IMAGE = Path(os.environ["LAB_IMAGE"])
SITE = LAB / "site"
# The image's resolver, and Hetzner's, which nodes are given.
ADDRESS = "192.0.2.53"
RESOLVERS = [ADDRESS, "185.12.64.1", "185.12.64.2"]
CHARTS = "https://charts.example.com"
ZONE = f""". {{
    bind {" ".join(RESOLVERS)}
    hosts {{
        {ADDRESS} pkgs.k8s.io charts.example.com
    }}
}}
"""


class Files(http.server.SimpleHTTPRequestHandler):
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
        run("ip", "address", "add", address, "dev", "lo")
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
