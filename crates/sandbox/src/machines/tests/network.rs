use super::{Backend, Bench, Machine, address, machine};
use crate::machines::{Egress, FirewallRule, Listener, LoadBalancer};

const PUBLIC: &str = "198.18.0.1";
const DOWNLOAD: &str =
    "curl -fsSL https://github.com/k3s-io/k3s/releases/download/v1.34.1+k3s1/k3s";

#[tokio::test]
async fn an_operator_outside_needs_a_public_address_and_an_open_firewall() {
    let mut bench = Bench::new();
    bench.world.networks.clear();
    bench
        .add(Machine {
            public_addresses: vec![PUBLIC.parse().unwrap()],
            firewall: Some(Vec::new()),
            ..machine(1)
        })
        .await;
    assert!(bench.machines.connect("10.0.0.1", 22).await.is_err());
    assert!(bench.machines.connect(PUBLIC, 22).await.is_err());

    let rule = FirewallRule {
        ports: 22..=80,
        sources: vec!["203.0.113.0/24".parse().unwrap()],
    };
    bench
        .change(|world| world.machines[0].firewall = Some(vec![rule]))
        .await;
    assert!(bench.machines.connect(PUBLIC, 22).await.is_ok());
    assert!(bench.machines.connect(PUBLIC, 80).await.is_err());
}

#[tokio::test]
async fn a_load_balancer_passes_over_targets_that_do_not_listen() {
    let mut bench = Bench::new();
    bench
        .add(Machine {
            running: false,
            ..machine(1)
        })
        .await;
    bench.add(machine(2)).await;
    let listener = Listener {
        health_check: None,
        port: 2222,
        target_port: 22,
        targets: vec![bench.id("n1").into(), bench.id("n2").into()],
    };
    let balancer = LoadBalancer {
        public_addresses: vec![PUBLIC.parse().unwrap()],
        listeners: vec![listener],
        ..LoadBalancer::default()
    };
    bench
        .change(|world| world.load_balancers.push(balancer))
        .await;
    assert!(bench.machines.connect(PUBLIC, 2222).await.is_ok());
    bench.destroy("n2").await;
    assert!(bench.machines.connect(PUBLIC, 2222).await.is_err());
}

#[tokio::test]
async fn nat_needs_every_step_on_both_machines() {
    let steps = [
        ("n1", "sysctl -w net.ipv4.ip_forward=1"),
        ("n1", "iptables -t nat -A POSTROUTING -j MASQUERADE"),
        ("n2", "ip route replace default via 10.0.0.254"),
        ("n2", "echo nameserver 185.12.64.1 > /etc/resolv.conf"),
    ];
    for skipped in 0..=steps.len() {
        let mut bench = Bench::new();
        bench.add(machine(1)).await;
        bench
            .add(Machine {
                egress: Egress::Through(address(1)),
                ..machine(2)
            })
            .await;
        for (_, (name, command)) in steps
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != skipped)
        {
            bench.run(name, command);
        }
        assert_eq!(
            bench.machines.run("n2", DOWNLOAD).is_ok(),
            skipped == steps.len()
        );
    }
}

#[tokio::test]
async fn on_a_flat_network_a_guest_has_the_address_that_matches_its_mac() {
    let mut bench = Bench::new();
    for number in [1, 2] {
        let config = format!(
            "version: 2\nethernets: {{a: {{match: {{macaddress: '02:00:00:00:00:01'}}, addresses: [10.0.0.{number}/24]}}}}"
        );
        let mut machine = Machine {
            network_config: Some(config),
            ..machine(number)
        };
        machine.interfaces[0].addresses.clear();
        bench.add(machine).await;
    }
    assert!(bench.machines.connect("10.0.0.1", 22).await.is_ok());
    assert!(bench.machines.connect("10.0.0.2", 22).await.is_err());
}
