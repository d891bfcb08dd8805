//! Gives the hosts of a home network addresses that last, with no Kubernetes in sight.
//!
//! ```sh
//! cargo run -p keelwright-example-netplan -- plan.json printer nas
//! cargo run -p keelwright-example-netplan -- plan.json camera nas
//! cargo run -p keelwright-example-netplan -- plan.json camera nas=storage
//! ```
//!
//! `OLD=NEW` renames a host, which keeps its addresses.

use std::error::Error;
use std::io::{ErrorKind, Write, stdout};
use std::{env, fs};

use keelwright_netplan::{Entry, HostRequest, NetworkRequest, Plan, Request};

const NETWORK: &str = "home";

fn plan(hosts: &[String], previous: &Plan) -> Result<Plan, Box<dyn Error>> {
    let ranges = ["192.168.1.0/24".parse()?, "fd12:3456:789a::/64".parse()?];
    let dhcp = "192.168.1.2-192.168.1.99".parse()?;
    let home = NetworkRequest::flat(NETWORK, ranges, hosts.iter().map(HostRequest::new))
        .gateways(["192.168.1.1".parse()?, "fd12:3456:789a::1".parse()?])
        .reserve([dhcp]);
    Ok(Request::new([home]).plan(previous)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let file = arguments.next().ok_or("give a plan's file, then hosts")?;
    let mut hosts: Vec<String> = arguments.collect();

    let mut previous = match fs::read_to_string(&file) {
        Ok(stored) => Plan::from_json(&stored)?,
        Err(error) if error.kind() == ErrorKind::NotFound => Plan::default(),
        Err(error) => return Err(error.into()),
    };
    for host in &mut hosts {
        if let Some((old, new)) = host.split_once('=') {
            previous.rename(&Entry::host(NETWORK, old), new)?;
            *host = new.to_owned();
        }
    }
    let plan = plan(&hosts, &previous)?;
    fs::write(&file, plan.to_json()?)?;

    for host in &hosts {
        for address in plan.addresses(NETWORK, host) {
            writeln!(stdout(), "{address}\t{host}")?;
        }
    }
    Ok(())
}

#[test]
fn a_host_keeps_its_address_and_a_newcomer_gets_a_fresh_one() -> Result<(), Box<dyn Error>> {
    let first = plan(&["printer".into(), "nas".into()], &Plan::default())?;
    let second = plan(&["camera".into(), "nas".into()], &first)?;
    assert_eq!(
        second.addresses(NETWORK, "nas"),
        first.addresses(NETWORK, "nas")
    );
    let camera = second.addresses(NETWORK, "camera");
    assert_eq!(camera[0].to_string(), "192.168.1.102");
    assert_eq!(
        second.holder(camera[0]),
        Some(Entry::host(NETWORK, "camera"))
    );
    Ok(())
}
