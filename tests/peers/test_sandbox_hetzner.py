"""Hetzner's own SDK reads and changes the sandbox, and the sandbox's replies pass Hetzner's definition."""

import hcloud
import pytest
import requests
from hcloud.firewalls import FirewallRule
from hcloud.images import Image
from hcloud.load_balancer_types import LoadBalancerType
from hcloud.load_balancers import LoadBalancerHealthCheck, LoadBalancerService, LoadBalancerTarget
from hcloud.locations import Location
from hcloud.networks import NetworkSubnet
from hcloud.server_types import ServerType

from cloud_contracts import Hetzner


def connect(served):
    return hcloud.Client(
        served["variables"]["HCLOUD_TOKEN"], api_endpoint=served["endpoints"]["hetzner"], poll_interval=0.02
    )


def build_and_remove(client):
    location = Location(name="nbg1")
    network = client.networks.create("net", "10.0.0.0/16")
    network.add_subnet(NetworkSubnet("10.0.1.0/24", "cloud", "eu-central")).wait_until_finished()
    firewall = client.firewalls.create("wall", [FirewallRule("in", "tcp", ["192.0.2.0/24"], port="22")]).firewall
    group = client.placement_groups.create("spread", "spread").placement_group
    created = client.servers.create(
        "one",
        ServerType(name="cx23"),
        Image(name="ubuntu-24.04"),
        location=location,
        firewalls=[firewall],
        placement_group=group,
        labels={"role": "web"},
        start_after_create=False,
    )
    server = created.server
    with pytest.raises(hcloud.APIException) as refusal:
        server.power_on()
    assert refusal.value.code == "locked"
    created.action.wait_until_finished()
    server.attach_to_network(network, ip="10.0.1.7").wait_until_finished()
    server.power_on().wait_until_finished()
    volume = client.volumes.create(10, "data", server=server)
    for action in [volume.action, *volume.next_actions]:
        action.wait_until_finished()

    check = LoadBalancerHealthCheck("tcp", 80, 10, 5, 3)
    created = client.load_balancers.create(
        "front",
        LoadBalancerType(name="lb11"),
        location=location,
        network=network,
        services=[LoadBalancerService("tcp", 80, 8080, False, check)],
    )
    created.action.wait_until_finished()
    balancer = created.load_balancer
    balancer.add_target(LoadBalancerTarget("server", server, use_private_ip=True)).wait_until_finished()

    (seen,) = client.servers.get_all(label_selector="role in (web,db)")
    assert (seen.status, seen.private_net[0].ip, seen.volumes[0].name) == ("running", "10.0.1.7", "data")
    assert client.load_balancers.get_by_name("front").targets[0].server.name == "one"
    assert client.images.get_by_name_and_architecture("debian-13", "arm").architecture == "arm"
    assert {kind.name for kind in client.server_types.get_all()} >= {"cx23", "cax11"}
    assert client.request("GET", "/pricing")["pricing"]["currency"] == "EUR"

    server.delete().wait_until_finished()
    for resource in (volume.volume, firewall, group, network, balancer):
        resource.delete()


def test_the_sdk_builds_and_removes_a_project(project):
    with project("hetzner-k3s").serve("--sandbox-delay", "300ms") as served:
        client = connect(served)
        build_and_remove(client)
        assert client.servers.get_all() == client.networks.get_all() == client.volumes.get_all() == []


def test_the_replies_pass_the_definition(project, contracts, monkeypatch):
    replies = []
    send = requests.Session.send

    def record(session, request, **options):
        replies.append(send(session, request, **options))
        return replies[-1]

    monkeypatch.setattr(requests.Session, "send", record)
    with project("hetzner-k3s").serve("--sandbox-delay", "300ms") as served:
        build_and_remove(connect(served))
    checker = Hetzner(contracts)
    assert len(replies) > 25
    for reply in replies:
        path = reply.request.path_url.partition("?")[0]
        body = reply.json() if reply.content else None
        assert checker.check_reply(reply.request.method, path, reply.status_code, body) == [], path


def test_a_change_by_the_sdk_shows_in_the_plan_and_is_repaired(project):
    cluster = project("hetzner-k3s")
    cluster.run("apply", "--sandbox", "--yes")
    planned = {node["name"]: node["addresses"][0] for node in cluster.json("addresses")["nodes"]}
    with cluster.serve() as served:
        client = connect(served)
        assert planned.items() <= {server.name: server.private_net[0].ip for server in client.servers.get_all()}.items()
        firewall = next(firewall for firewall in client.firewalls.get_all() if firewall.rules)
        rules = [rule.to_payload() for rule in firewall.rules]
        firewall.set_rules([FirewallRule("in", "tcp", ["0.0.0.0/0"], port="23")])[0].wait_until_finished()

        changes = cluster.json("plan", "--sandbox")["changes"]
        assert [(change["action"], change["name"]) for change in changes] == [("update", firewall.name)]
        cluster.run("apply", "--sandbox", "--yes")
        firewall.reload()
        assert [rule.to_payload() for rule in firewall.rules] == rules
