"""The script of a Hetzner router, on a real kernel, between two namespaces that stand for Hetzner's gateways."""

import sys
from pathlib import Path

import pytest

from lab import run

SCRIPT = Path(__file__).parents[3] / "crates/providers/src/hetzner/router.sh"
# Each side: the router's address, the gateway's, the network, and a server behind the gateway.
SIDES = {
    "inner": ("10.9.3.1", "10.9.0.1", "10.9.0.0/16", "10.9.1.5"),
    "outer": ("192.168.255.2", "192.168.255.1", "192.168.255.0/24", "10.9.2.5"),
}
# Prints the source of a connection from one namespace to another.
CONNECT = """
import ctypes, os, socket, sys
def enter(name):
    assert ctypes.CDLL(None).setns(os.open(f"/run/netns/{name}", os.O_RDONLY), 0) == 0
near, source, far, destination = sys.argv[1:]
enter(far)
listener = socket.create_server((destination, 0))
enter(near)
socket.create_connection(listener.getsockname(), 2, (source, 0))
print(listener.accept()[1][0])
"""


def ip(namespace, command):
    run("ip", "-netns", namespace, *command.split())


def connect(near, far):
    return run(sys.executable, "-c", CONNECT, near, SIDES[near][3], far, SIDES[far][3]).strip()


def test_it_forwards_between_networks_of_one_range_and_keeps_the_source():
    for namespace in ["router", *SIDES]:
        run("ip", "netns", "add", namespace)
        ip(namespace, "link set lo up")
    for side, (own, gateway, network, server) in SIDES.items():
        ip("router", f"link add {side} up type veth peer name uplink netns {side}")
        ip(side, "link set uplink up")
        # As Hetzner's DHCP leaves a link.
        ip("router", f"address add {own}/32 dev {side}")
        ip("router", f"route add {gateway} dev {side}")
        ip("router", f"route add {network} via {gateway}")
        ip(side, f"address add {gateway}/32 dev uplink")
        ip(side, f"address add {server}/32 dev lo")
        ip(side, f"route add default via {own} dev uplink onlink")
    with pytest.raises(AssertionError, match="timed out"):
        connect("inner", "outer")

    for _ in range(2):
        run("ip", "netns", "exec", "router", "sh", SCRIPT, *SIDES["inner"][:2], *SIDES["outer"][:2])

    assert connect("inner", "outer") == "10.9.1.5"
    assert connect("outer", "inner") == "10.9.2.5"
    for namespace in ["router", *SIDES]:
        run("ip", "netns", "delete", namespace)
